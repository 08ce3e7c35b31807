# Builds and tests on the real systems. This workflow has never been run.
name: systems
on: [push, pull_request, workflow_dispatch]
permissions:
  contents: read

jobs:
  wheels:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      - uses: mamba-org/setup-micromamba@v2
      - run: make wheels
      - uses: actions/upload-artifact@v4
        with: {name: wheels, path: dist}

  test:
    needs: wheels
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-latest, ubuntu-24.04-arm, windows-latest, macos-latest]
        from: [wheel, source]
    runs-on: ${{ matrix.system }}
    defaults:
      run: {shell: bash}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      - uses: actions/download-artifact@v4
        with: {name: wheels, path: dist}
      - if: matrix.from == 'wheel'
        run: pip install --no-index --no-deps --find-links dist fusematch && pip install 'fusematch[test]'
      - if: matrix.from == 'source'
        run: pip install '.[test]'
        env: {CMAKE_GENERATOR: Ninja, CXX: "${{ runner.os == 'Windows' && 'g++' || 'c++' }}"}
      - run: hf download Xenova/all-MiniLM-L6-v2 onnx/model.onnx config.json --local-dir minilm
      - name: Test the installed package
        run: |
          rm -r matcher patterns
          xargs env -u CI pytest < platforms/tests.txt
