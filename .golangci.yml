version: "2"

run:
  timeout: 10m

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errname
    - errorlint
    - forbidigo
    - gocheckcompilerdirectives
    - gocritic
    - intrange
    - misspell
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - testifylint
    - unconvert
    - usestdlibvars
    - usetesting
    - wastedassign
  settings:
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: ^(fmt\.Print.*|print|println|os\.Exit)$
          msg: the library is a guest, and neither prints nor exits
    gocritic:
      disabled-checks: [exitAfterDefer, ifElseChain]
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: blank-imports
        - name: context-as-argument
          arguments: [{ allowTypesBefore: "*testing.T,*testing.B,testing.TB" }]
        - name: error-naming
        - name: error-return
        - name: error-strings
        - name: exported
          arguments: [disableStutteringCheck]
        - name: file-length-limit
          arguments: [{ max: 500 }]
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: superfluous-else
        - name: unexported-return
        - name: var-naming
          arguments: [[], [], [{ skipPackageNameChecks: true }]]
    testifylint:
      disable: [float-compare, require-error]
  exclusions:
    presets: [std-error-handling] # Close, and printing
    rules:
      - path: (^|/)(cmd|examples|bench)/|_test\.go$
        linters: [forbidigo]
      # Methods that implement a documented interface need no comment of their own.
      - path: (^|/)internal/
        text: "^exported: exported method"
      - path: _test\.go$
        text: "^file-length-limit"

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
