# A Harness (v0) pipeline that detects leaks, publishes the report, and remediates only on a leak.
# Replace the YOUR_* values, and set the variables.
# Its shell steps are tested; it has not been run on Harness itself.
pipeline:
  name: Memory leaks
  identifier: memory_leaks
  orgIdentifier: default
  projectIdentifier: YOUR_PROJECT
  properties:
    ci:
      codebase:
        connectorRef: YOUR_GIT_CONNECTOR
        repoName: YOUR_REPO
        build: <+input>
  variables:
    - name: stanch_source
      type: String
      description: A git URL, or a path in the repository
      value: git+https://YOUR_GIT_HOST/stanch.git@YOUR_TAG
    - name: requirements
      type: String
      value: requirements.txt
    - name: target
      type: String
      value: agent.py:step
    - name: units
      type: String
      value: "300"
    - name: reports_url
      type: String
      description: A folder that takes HTTP PUT, such as a generic repository in Artifactory
      value: https://YOUR_ARTIFACT_HOST/leaks
    - name: remediation
      type: String
      description: Your script, which might open a ticket or lower the age at which workers are recycled
      value: ci/remediate.sh
  stages:
    - stage:
        name: Detect
        identifier: detect
        type: CI
        spec:
          cloneCodebase: true
          infrastructure:
            type: KubernetesDirect
            spec:
              connectorRef: YOUR_K8S_CONNECTOR
              namespace: YOUR_NAMESPACE
              os: Linux
          execution:
            steps:
              # Steps share the workspace and nothing else, so install into the workspace.
              - step:
                  type: Run
                  name: Install
                  identifier: install
                  timeout: 15m
                  spec:
                    connectorRef: YOUR_REGISTRY_CONNECTOR
                    image: python:3.12
                    shell: Sh
                    envVariables:
                      STANCH_SOURCE: <+pipeline.variables.stanch_source>
                      REQUIREMENTS: <+pipeline.variables.requirements>
                    command: |-
                      set -e
                      python -m venv .leak-venv
                      .leak-venv/bin/pip install --quiet "$STANCH_SOURCE" -r "$REQUIREMENTS"
                    resources:
                      limits:
                        memory: 2Gi
                        cpu: "1"
              # A step that fails loses its output variables, so this step exits 0 even for a leak.
              - step:
                  type: Run
                  name: Check
                  identifier: check
                  timeout: 20m
                  spec:
                    connectorRef: YOUR_REGISTRY_CONNECTOR
                    image: python:3.12
                    shell: Sh
                    envVariables:
                      TARGET: <+pipeline.variables.target>
                      UNITS: <+pipeline.variables.units>
                    command: |-
                      set -e
                      mkdir -p leak-report
                      : > leak-report/outputs.env
                      DRONE_OUTPUT=leak-report/outputs.env \
                        .leak-venv/bin/stanch check "$TARGET" --units "$UNITS" --exit-zero \
                        --html leak-report/leaks.html --junit leak-report/leaks.xml
                      . ./leak-report/outputs.env
                      export VERDICT GATE LEAKED_BYTES FINGERPRINTS
                    outputVariables:
                      - name: VERDICT
                      - name: GATE
                      - name: LEAKED_BYTES
                      - name: FINGERPRINTS
                    reports:
                      type: JUnit
                      spec:
                        paths:
                          - leak-report/leaks.xml
                    resources:
                      limits:
                        memory: 2Gi
                        cpu: "1"
              - step:
                  type: Run
                  name: Publish report
                  identifier: publish
                  spec:
                    connectorRef: YOUR_REGISTRY_CONNECTOR
                    image: python:3.12
                    shell: Sh
                    envVariables:
                      REPORT_URL: <+pipeline.variables.reports_url>/<+pipeline.sequenceId>/leaks.html
                      TOKEN: <+secrets.getValue("YOUR_ARTIFACT_TOKEN")>
                    command: |-
                      curl --fail --silent --show-error --oauth2-bearer "$TOKEN" \
                        --upload-file leak-report/leaks.html "$REPORT_URL"
                  # Go on if the upload fails, so that a leak is still remediated.
                  failureStrategies:
                    - onFailure:
                        errors:
                          - AllErrors
                        action:
                          type: Ignore
              # This step only adds a link to the report in the Artifacts tab.
              - step:
                  type: Plugin
                  name: Link report
                  identifier: link
                  spec:
                    connectorRef: YOUR_REGISTRY_CONNECTOR
                    image: plugins/artifact-metadata-publisher
                    settings:
                      file_urls: Leak report:::<+pipeline.variables.reports_url>/<+pipeline.sequenceId>/leaks.html
                      artifact_file: links.txt
                  # Go on if the link cannot be added, so that a leak is still remediated.
                  failureStrategies:
                    - onFailure:
                        errors:
                          - AllErrors
                        action:
                          type: Ignore
              - step:
                  type: Run
                  name: Fail without a verdict
                  identifier: undecided
                  when:
                    stageStatus: Success
                    condition: <+execution.steps.check.output.outputVariables.GATE> == "undecided"
                  spec:
                    connectorRef: YOUR_REGISTRY_CONNECTOR
                    image: python:3.12
                    shell: Sh
                    command: |-
                      echo "The program could not be judged. The log of the Check step says why." >&2
                      exit 1
    - stage:
        name: Remediate
        identifier: remediate
        type: CI
        when:
          pipelineStatus: Success
          condition: <+pipeline.stages.detect.spec.execution.steps.check.output.outputVariables.GATE> == "fail"
        spec:
          cloneCodebase: true
          infrastructure:
            type: KubernetesDirect
            spec:
              connectorRef: YOUR_K8S_CONNECTOR
              namespace: YOUR_NAMESPACE
              os: Linux
          execution:
            steps:
              - step:
                  type: Run
                  name: Remediate and fail
                  identifier: remediate_and_fail
                  spec:
                    connectorRef: YOUR_REGISTRY_CONNECTOR
                    image: python:3.12
                    shell: Sh
                    envVariables:
                      REMEDIATION: <+pipeline.variables.remediation>
                      REPORT_URL: <+pipeline.variables.reports_url>/<+pipeline.sequenceId>/leaks.html
                      LEAKED_BYTES: <+pipeline.stages.detect.spec.execution.steps.check.output.outputVariables.LEAKED_BYTES>
                      FINGERPRINTS: <+pipeline.stages.detect.spec.execution.steps.check.output.outputVariables.FINGERPRINTS>
                    command: |-
                      echo "$LEAKED_BYTES bytes leaked ($FINGERPRINTS). See $REPORT_URL" >&2
                      if [ -f "$REMEDIATION" ]; then
                        sh "$REMEDIATION"
                      else
                        echo "There is no $REMEDIATION to run." >&2
                      fi
                      exit 1
