# What Wine cannot show: docs/testing.md lists it.
name: Windows

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

# Git Bash makes its user the owner of what is created, which an installation has to stand.
defaults:
  run:
    shell: bash

env:
  # The runners are thrown away, so the service may be installed on them.
  FRAMEWARDEN_TEST_SERVICE: "1"

jobs:
  test:
    runs-on: windows-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        # The workflow ships the first, and packaging/windows/build makes the second.
        host: [x86_64-pc-windows-msvc, x86_64-pc-windows-gnu]
    env:
      RUSTUP_TOOLCHAIN: 1.95-${{ matrix.host }}
    steps:
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy --force-non-host
      - run: cargo clippy --locked --workspace --all-targets -- -D warnings
      - name: Make a user and a share
        shell: pwsh
        run: |
          $password = "Aa1-$(New-Guid)"
          "::add-mask::$password"
          New-LocalUser render -Password (ConvertTo-SecureString $password -AsPlainText)
          Add-LocalGroupMember Users render
          $folder = New-Item C:\framewarden-test -ItemType Directory
          icacls $folder /grant 'render:(OI)(CI)F'
          New-SmbShare framewarden-test $folder -FullAccess render
          Add-Content $env:GITHUB_ENV 'FRAMEWARDEN_TEST_SHARE=\\127.0.0.1\framewarden-test'
          Add-Content $env:GITHUB_ENV "FRAMEWARDEN_TEST_USER=$env:COMPUTERNAME\render"
          Add-Content $env:GITHUB_ENV "FRAMEWARDEN_TEST_PASSWORD=$password"
      - run: cargo test --locked --workspace --no-fail-fast
      - name: Run the unit tests that Wine cannot
        run: cargo test --locked --workspace --lib -- --ignored

  release:
    runs-on: windows-latest
    timeout-minutes: 45
    steps:
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: cargo build --locked --release --package framewarden
        env:
          RUSTFLAGS: -C target-feature=+crt-static
      - uses: actions/upload-artifact@v4
        with:
          name: program
          path: target/release/framewarden.exe

  packages:
    needs: release
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: program
          path: target
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: sudo apt-get update && sudo apt-get install -y wixl msitools
      - run: tests/hosts/windows-packages target/framewarden.exe target/windows-packages
      - run: packaging/windows/build target/framewarden.exe
      - uses: actions/upload-artifact@v4
        with:
          name: framewarden-windows
          path: target/packages/*
      - uses: actions/upload-artifact@v4
        with:
          name: test-packages
          path: target/windows-packages

  install:
    needs: packages
    runs-on: windows-latest
    timeout-minutes: 45
    steps:
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: test-packages
          path: packages
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: cargo test --locked --test e2e -- windows_msi
        env:
          FRAMEWARDEN_TEST_PACKAGES: ${{ github.workspace }}\packages
      - name: Follow the manual in Windows PowerShell
        shell: powershell
        run: |
          function Assert-Exit($code) { if ($LASTEXITCODE -ne $code) { throw "it exited with $LASTEXITCODE" } }
          Set-Location packages
          Start-Process msiexec -Wait '/i old.msi /qn SCHEDULER=localhost'
          & "$env:ProgramFiles\framewarden\framewarden" service status; Assert-Exit 0
          Start-Process msiexec -Wait '/x old.msi /qn'
          Set-Location framewarden-*
          .\framewarden run demo.toml; Assert-Exit 0
          .\framewarden service install --scheduler localhost; Assert-Exit 0
          .\framewarden service install --scheduler localhost; Assert-Exit 0
          sc.exe control framewarden paramchange; Assert-Exit 0
          Suspend-Service framewarden
          Resume-Service framewarden
          Get-WinEvent -ProviderName framewarden
          # No scheduler answers, and that alone may fail.
          $failures = .\framewarden doctor | Select-String '^FAIL\s+(?!scheduler)\S'
          if ($failures) { throw $failures }
          .\framewarden service uninstall; Assert-Exit 0
