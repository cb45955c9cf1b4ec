- id: gen-ops-check
  name: gen-ops --check
  description: Fail if the generated package does not match ops.toml.
  entry: gen-ops --check
  language: python
  pass_filenames: false
  always_run: true

- id: gen-ops
  name: gen-ops
  description: Regenerate the package from ops.toml.
  entry: gen-ops --quiet
  language: python
  pass_filenames: false
  always_run: true
