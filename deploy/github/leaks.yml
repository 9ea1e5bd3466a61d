# Fails a pull request that has a new or worse memory leak, and keeps the report.
# Copy it to .github/workflows/, and set the four values under env.
# Its shell steps are tested; it has not been run on GitHub itself.
name: Memory leaks

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

env:
  STANCH_SOURCE: git+https://YOUR_GIT_HOST/stanch.git@YOUR_TAG  # or a path in the repository
  REQUIREMENTS: requirements.txt
  TARGET: agent.py:step
  UNITS: "300"

jobs:
  leaks:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    outputs:
      verdict: ${{ steps.check.outputs.VERDICT }}
      leaked_bytes: ${{ steps.check.outputs.LEAKED_BYTES }}
    steps:
      - uses: actions/checkout@v5

      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"

      - name: Install
        run: |
          python -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install --quiet "$STANCH_SOURCE" -r "$REQUIREMENTS"

      # Stanch writes the step's summary and outputs by itself.
      - name: Check
        id: check
        run: |
          mkdir -p leak-report
          "$RUNNER_TEMP/venv/bin/stanch" check "$TARGET" --units "$UNITS" \
            --html leak-report/leaks.html --junit leak-report/leaks.xml --out leak-report/recording

      - name: Keep the report
        if: ${{ !cancelled() && steps.check.outputs.VERDICT != '' }}
        uses: actions/upload-artifact@v6
        with:
          name: leak-report
          path: leak-report
