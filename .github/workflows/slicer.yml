name: Self-tests in Slicer

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  self-tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4

      - name: Install Slicer
        run: |
          sudo apt-get update
          sudo apt-get install -y xvfb libglu1-mesa libpulse-mainloop-glib0 libnss3 libasound2t64 qt5dxcb-plugin
          mkdir "$RUNNER_TEMP/slicer"
          curl --fail --location "https://download.slicer.org/download?os=linux&stability=release" |
            tar --extract --gzip --strip-components=1 --directory "$RUNNER_TEMP/slicer"

      - name: Run the desktop tests
        run: |
          sh scripts/setup.sh test
          SPINSCOUT_SLICER="$RUNNER_TEMP/slicer/Slicer" .venv/bin/pytest Testing/Desktop

      # In testing mode Slicer answers the installer's question with yes, so the first job also tests the installer.
      - name: Run the self-tests
        run: |
          for module in CESTAnomaly IRISDenoise ASLQC; do
            xvfb-run --auto-servernum "$RUNNER_TEMP/slicer/Slicer" --no-splash --testing \
              --additional-module-paths "$PWD/CESTAnomaly" "$PWD/IRISDenoise" "$PWD/ASLQC" \
              --python-code "import slicer.testing; slicer.testing.runUnitTest([], '$module')"
          done
