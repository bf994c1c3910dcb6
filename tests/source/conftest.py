import shlex

import pytest

from keepmark.watch import journal
from keepmark.watch.run import run_command
from support import need


class Compiled:
    def __init__(self, unit):
        self.unit = unit
        self.findings = [(finding.line, finding.code, finding.severity) for finding in unit.findings]

    def all(self, name):
        return [marked for marked in self.unit.definitions if marked.name == name]

    def __getitem__(self, name):
        (marked,) = self.all(name)
        return marked

    @property
    def names(self):
        return sorted(marked.name for marked in self.unit.definitions)


@pytest.fixture
def compiled(project, monkeypatch, capfd):
    """Compile a source in this process, which spares starting Python, and give what was learned."""

    def compile_text(command, text, status=0, **other_files):
        argv = shlex.split(command)
        need(argv[0])
        project.write({argv[-1]: text, **other_files})
        monkeypatch.chdir(project.path)
        monkeypatch.setattr("keepmark.watch.process._warned", False)
        with journal.keeping() as folder:
            assert run_command(argv) == status, capfd.readouterr().err
            units = journal.read(folder).units
        assert "keepmark:" not in (messages := capfd.readouterr().err), messages
        (unit,) = units
        return Compiled(unit)

    return compile_text
