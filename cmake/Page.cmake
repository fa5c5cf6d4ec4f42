# Bundles the script and style of the report's page, with the packages that package-lock.json pins: `page_parts`.
# The source archive has them ready, and needs no Node.js.
if(EXISTS "${PROJECT_SOURCE_DIR}/bundled/page.js")
  set(page_folder "${PROJECT_SOURCE_DIR}/bundled")
  set(page_parts "${page_folder}/page.js" "${page_folder}/page.css" "${page_folder}/page.html")
  return()
endif()

find_program(NPM npm REQUIRED)

set(page_folder "${PROJECT_BINARY_DIR}/page")
set(page_manifest "${PROJECT_SOURCE_DIR}/package.json" "${PROJECT_SOURCE_DIR}/package-lock.json")
set(page_parts "${page_folder}/page.js" "${page_folder}/page.css" "${page_folder}/page.html")
file(GLOB page_sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/cli/report/page/*")
file(MAKE_DIRECTORY "${page_folder}")

add_custom_command(OUTPUT "${page_folder}/node_modules/.package-lock.json"
  COMMAND "${CMAKE_COMMAND}" -E copy ${page_manifest} .
  COMMAND "${NPM}" ci --omit=dev --ignore-scripts --no-audit --no-fund --prefer-offline --loglevel=error
  DEPENDS ${page_manifest} WORKING_DIRECTORY "${page_folder}" VERBATIM)

add_custom_command(OUTPUT ${page_parts}
  COMMAND "${CMAKE_COMMAND}" -E env "NODE_PATH=${page_folder}/node_modules" node_modules/.bin/esbuild
          "${PROJECT_SOURCE_DIR}/cli/report/page/page.ts" --bundle --minify --target=es2020 --outdir=. --log-level=warning
          "--banner:js=/* Contains uPlot, copyright Leon Sorokin, under the MIT License. */"
  COMMAND "${CMAKE_COMMAND}" -E copy "${PROJECT_SOURCE_DIR}/cli/report/page/page.html" .
  DEPENDS ${page_sources} "${page_folder}/node_modules/.package-lock.json" WORKING_DIRECTORY "${page_folder}" VERBATIM)
