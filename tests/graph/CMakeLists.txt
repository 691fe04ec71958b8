reprise_test(graph DEPS reprise_reference)
