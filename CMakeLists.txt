cmake_minimum_required(VERSION 3.20.6...3.28.0 FATAL_ERROR)

project(SpinScout)

# The catalog also requires EXTENSION_HOMEPAGE, EXTENSION_ICONURL (Resources/Icons/SpinScout.png) and
# EXTENSION_SCREENSHOTURLS (Resources/Screenshots/overlay.png), which depend on where the repository is published.
set(EXTENSION_CONTRIBUTORS "The SpinScout contributors")
set(EXTENSION_DESCRIPTION "From the scanner's directories to CEST maps, lesion overlays and cohort tables; flags bad ASL scans.")
set(EXTENSION_LICENSE_FILE ${CMAKE_CURRENT_SOURCE_DIR}/LICENSE.txt)
set(EXTENSION_README_FILE ${CMAKE_CURRENT_SOURCE_DIR}/README.md)
set(EXTENSION_DEPENDS "NA")

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

set(modules_dir ${CMAKE_BINARY_DIR}/${Slicer_QTSCRIPTEDMODULES_LIB_DIR})

# The installer reads the dependencies from pyproject.toml. These are installed with the rest of modules_dir.
file(GLOB resources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} Resources/UI/* Resources/Icons/*)
foreach(resource pyproject.toml ${resources})
  configure_file(${resource} ${modules_dir}/${resource} COPYONLY)
endforeach()

file(GLOB_RECURSE package_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/src src/spinscout/*)
list(FILTER package_files EXCLUDE REGEX "__pycache__")
set(package_scripts ${package_files})
list(FILTER package_scripts INCLUDE REGEX "\\.py$")
list(FILTER package_files EXCLUDE REGEX "\\.py$")
ctkMacroCompilePythonScript(
  TARGET_NAME SpinScoutPackage
  SCRIPTS "${package_scripts}"
  RESOURCES "${package_files}"
  SOURCE_DIR ${CMAKE_CURRENT_SOURCE_DIR}/src
  DESTINATION_DIR ${modules_dir}
  INSTALL_DIR ${Slicer_INSTALL_QTSCRIPTEDMODULES_LIB_DIR}
  NO_INSTALL_SUBDIR
  )

add_subdirectory(CESTAnomaly)
add_subdirectory(IRISDenoise)
add_subdirectory(ASLQC)

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})
