# A stub of a Slicer build tree. Its macros copy files to the same paths as those of Slicer, but at configure time.
set(Slicer_QTSCRIPTEDMODULES_LIB_DIR lib/qt-scripted-modules)
set(Slicer_INSTALL_QTSCRIPTEDMODULES_LIB_DIR lib/qt-scripted-modules)
file(TOUCH ${CMAKE_BINARY_DIR}/Empty.cmake)
foreach(script USE_FILE EXTENSION_GENERATE_CONFIG EXTENSION_CPACK)
  set(Slicer_${script} ${CMAKE_BINARY_DIR}/Empty.cmake)
endforeach()

function(ctkMacroCompilePythonScript)
  cmake_parse_arguments(MY NO_INSTALL_SUBDIR "TARGET_NAME;SOURCE_DIR;DESTINATION_DIR;INSTALL_DIR" "SCRIPTS;RESOURCES" ${ARGN})
  foreach(file ${MY_SCRIPTS} ${MY_RESOURCES})
    configure_file(${MY_SOURCE_DIR}/${file} ${MY_DESTINATION_DIR}/${file} COPYONLY)
  endforeach()
endfunction()

function(slicerMacroBuildScriptedModule)
  cmake_parse_arguments(MY WITH_GENERIC_TESTS NAME "SCRIPTS;RESOURCES" ${ARGN})
  file(COPY ${MY_SCRIPTS} DESTINATION ${CMAKE_BINARY_DIR}/${Slicer_QTSCRIPTEDMODULES_LIB_DIR})
endfunction()

function(SlicerMacroBuildScriptedCLI keyword name)
  file(COPY ${name}.py ${name}.xml DESTINATION ${CMAKE_BINARY_DIR}/lib/cli-modules)
endfunction()

function(slicer_add_python_unittest)
endfunction()
