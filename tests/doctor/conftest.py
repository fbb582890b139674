import pytest


@pytest.fixture
def in_process(doctor_env, run, monkeypatch):
    """Runs the doctor of `doctor_env` in this process, which is quicker."""

    def doctor(*arguments, status=1):
        for name, value in doctor_env.env.items():
            monkeypatch.setenv(name, value)
        return run("doctor", "--interpreter", doctor_env.prefix, *arguments, status=status)

    doctor_env.doctor = doctor
