add_test(NAME Packaging
         COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/install_test.py --verbose
         WORKING_DIRECTORY ${PROJECT_BINARY_DIR})
set_tests_properties(Packaging PROPERTIES LABELS packaging TIMEOUT 600)

add_test(NAME Packaging.Systemd COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/systemd_test.py --verbose)
set_tests_properties(Packaging.Systemd PROPERTIES LABELS packaging TIMEOUT 600)

add_test(NAME Packaging.Toolkit
         COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/toolkit_test.py --verbose
         WORKING_DIRECTORY ${PROJECT_BINARY_DIR})
set_tests_properties(Packaging.Toolkit PROPERTIES LABELS packaging TIMEOUT 600)

reprise_label_needs(packaging reprise)
foreach(module reprise_cuda reprise_vulkan)
  if(TARGET ${module})
    reprise_label_needs(packaging ${module})
  endif()
endforeach()
