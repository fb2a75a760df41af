"""Text that the error messages of several executor modules share."""

RESUME_ADVICE = "repeat the command, which resumes the run"
