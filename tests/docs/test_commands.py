"""Checks that the commands which the docs show fit together."""

import re

import yaml
from pages import PAGES, ROOT


def test_a_run_that_is_averaged_keeps_enough_checkpoints():
    blocks = [b for page in PAGES for b in re.findall(r"```sh(.*?)```", page.read_text(), re.S)]
    examples = [m for b in blocks if (m := re.search(r"(?s)(.*)average .*--last\S* (\d+)", b))]
    assert examples
    for training, wanted in (example.groups() for example in examples):
        recipe = re.search(r"--config (\S+)", training)
        flags = yaml.safe_load((ROOT / recipe[1]).read_text()) if recipe else {}
        flags |= dict(re.findall(r"--(\S+) (\S+)", training))
        # Checkpoints within an epoch count too.
        assert int(flags["keep-last"]) > int(wanted)
