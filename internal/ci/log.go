package ci

// Log is how the rest of the tool speaks to the user. It is safe for concurrent use.
type Log interface {
	// Step starts a new section, and ends the one before.
	Step(title string)
	Infof(format string, args ...any)
	// Warnf also puts the text into the report.
	Warnf(format string, args ...any)
	// Waiting says what the run waits for and why. A repeated text is shown once.
	Waiting(status string)
}
