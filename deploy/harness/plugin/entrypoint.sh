#!/bin/sh
# `stanch check` as a Harness or Drone plugin. A setting `foo_bar` arrives as PLUGIN_FOO_BAR.
# docs/ci.md lists the settings. Stanch itself writes the step's outputs to $DRONE_OUTPUT.
set -eu

refuse() {
    printf 'stanch plugin: %s\n' "$1" >&2
    exit 2
}

settings="target units max_leaked max_peak max_growth_per_unit timeout config python requirements report_dir exit_zero"

# Warn about unknown settings, since a mistyped limit would silently not apply. They are not an error,
# because a platform may set PLUGIN_* variables of its own. Harness always sets PLUGIN_ARTIFACT_FILE.
for name in $(env | sed -n 's/^PLUGIN_\([A-Z0-9_]*\)=.*/\1/p' | tr '[:upper:]' '[:lower:]'); do
    case " $settings artifact_file " in
        *" $name "*) ;;
        *) echo "stanch plugin: ignored the setting $name. The settings are: $settings." >&2 ;;
    esac
done

[ -n "${PLUGIN_TARGET:-}" ] || refuse "The setting target is missing. Give one like agent.py:step."

reports="${PLUGIN_REPORT_DIR:-leak-report}"
set -- "--html=$reports/leaks.html" "--junit=$reports/leaks.xml" \
    "--json=$reports/leaks.json" "--markdown=$reports/leaks.md"

case "$(printf %s "${PLUGIN_EXIT_ZERO:-false}" | tr '[:upper:]' '[:lower:]')" in
    true | yes | 1) set -- "$@" --exit-zero ;;
    false | no | 0) ;;
    *) refuse "The setting exit_zero is '$PLUGIN_EXIT_ZERO'. Give true or false." ;;
esac

python="${PLUGIN_PYTHON:-}"
if [ -n "${PLUGIN_REQUIREMENTS:-}" ]; then
    [ -z "$python" ] || refuse "The settings python and requirements are both given. Keep one."
    [ -f "$PLUGIN_REQUIREMENTS" ] || refuse "There is no $PLUGIN_REQUIREMENTS. Give its path in the repository."
    # Install the requirements into a new environment, so that they cannot conflict with stanch's.
    python="$(mktemp -d)"
    { python3 -m venv "$python" && "$python/bin/pip" install --quiet -r "$PLUGIN_REQUIREMENTS"; } ||
        refuse "Could not install $PLUGIN_REQUIREMENTS. The lines above say why."
fi

mkdir -p -- "$reports" || refuse "Could not make $reports. Choose another report_dir."

# Reports are private to their owner, and later steps must run as the same user to read them.
exec stanch check "$@" \
    ${python:+"--python=$python"} \
    ${PLUGIN_UNITS:+"--units=$PLUGIN_UNITS"} \
    ${PLUGIN_MAX_LEAKED:+"--max-leaked=$PLUGIN_MAX_LEAKED"} \
    ${PLUGIN_MAX_PEAK:+"--max-peak=$PLUGIN_MAX_PEAK"} \
    ${PLUGIN_MAX_GROWTH_PER_UNIT:+"--max-growth-per-unit=$PLUGIN_MAX_GROWTH_PER_UNIT"} \
    ${PLUGIN_TIMEOUT:+"--timeout=$PLUGIN_TIMEOUT"} \
    ${PLUGIN_CONFIG:+"--config=$PLUGIN_CONFIG"} \
    -- "$PLUGIN_TARGET"
