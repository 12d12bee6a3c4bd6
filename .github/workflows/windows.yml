# What Wine cannot show: docs/windows.md lists it.
name: Windows

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: windows-latest
    timeout-minutes: 45
    defaults:
      run:
        shell: bash
    env:
      # The runner is thrown away, so the service may be installed on it.
      FRAMEWARDEN_TEST_SERVICE: "1"
    steps:
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal --component clippy && rustup default 1.95
      - run: cargo clippy --locked --workspace --all-targets -- -D warnings
      - run: cargo test --locked --workspace --no-fail-fast
      - run: cargo build --locked --release --package framewarden
        env:
          RUSTFLAGS: -C target-feature=+crt-static
      - run: packaging/windows/build target/release/framewarden.exe
      - uses: actions/upload-artifact@v4
        with:
          name: framewarden-windows
          path: target/packages/*.zip
