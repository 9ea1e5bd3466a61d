import pytest

from stanch._probe.python_flags import PythonCommand


@pytest.mark.parametrize(
    ("line", "flags", "program"),
    [
        ("bot.py --key secret", "", "bot.py"),
        ("-uB bot.py -I", "uB", "bot.py"),
        ("-X dev -W ignore -I bot.py", "I", "bot.py"),
        ("-Xdev -WErrorS bot.py", "", "bot.py"),
        ("-Im bot secret", "I", "bot"),
        ("-mbot.Serve", "", "bot.Serve"),
        ("-Sc print(1) bot.py", "S", ""),
        ("--check-hash-based-pycs always -E bot.py", "E", "bot.py"),
        ("-- -odd.py", "", "-odd.py"),
        ("- secret", "", ""),
        ("", "", ""),
    ],
)
def test_flags_and_program_are_told_from_the_programs_own_arguments(line, flags, program):
    command = PythonCommand(line.split())

    assert (command.flags, command.program) == (flags, program)


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("-B -c pass x", "pass"),
        ("-Bcpass", "pass"),
        ("bot.py -c x", ""),
        ("-m bot -c x", ""),
        ("-c", ""),
    ],
)
def test_only_pythons_own_c_option_gives_code(line, code):
    assert PythonCommand(line.split()).code == code
