version: "2"

run:
  allow-serial-runners: true

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - makezero
    - nilnesserr
    - nolintlint
    - unconvert
    - usetesting
    - wastedassign
  settings:
    errcheck:
      exclude-functions:
        # A reset is itself the answer to a failure; there is no further one.
        - (github.com/libp2p/go-libp2p/core/network.MuxedStream).Reset
        - (github.com/libp2p/go-libp2p/core/network.MuxedStream).ResetWithError
        - (github.com/libp2p/go-libp2p/core/network.Stream).ResetWithError
    errorlint:
      # On yamux a dead connection wraps io.EOF, so only == means a clean end.
      comparison: false
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    generated: strict
    rules:
      # Not the std-error-handling preset, which would excuse Flush as well.
      - linters: [errcheck]
        text: 'Error return value of `(.*\.Close|fmt\.Fprint(f|ln)?)` is not checked'

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
