version: "2"
run:
  build-tags: [e2e]
linters:
  default: standard
  enable:
    - bodyclose
    - durationcheck
    - errorlint
    - godox
    - misspell
    - nolintlint
    - unconvert
    - usestdlibvars
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    # Close, and printing to a terminal.
    presets: [std-error-handling]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
