"""Running the command line in tests."""

import json

from click.testing import CliRunner

from diffident.cli import main


def run(*arguments, status=0):
    result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


def fit(data, *options, target="label", output="model.dfd"):
    return json.loads(run("fit", data, "--target", target, "-o", output, "--json", "--jobs", 1, *options).stdout)


def refusal(*arguments):
    message = run(*arguments, status=2).stderr
    return " ".join(message[message.index("Error:") :].split())


def as_csv(frame, **options):
    return frame.to_csv(index=False, lineterminator="\n", **options)
