reprise_test(packed DEPS reprise_model_folder)
