slicerMacroBuildScriptedModule(NAME IRISDenoise SCRIPTS IRISDenoise.py WITH_GENERIC_TESTS)
SlicerMacroBuildScriptedCLI(NAME IRISDenoiseSeries)

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT IRISDenoise.py)
endif()
