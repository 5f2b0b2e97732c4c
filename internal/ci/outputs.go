package ci

import (
	"fmt"
	"os"
)

// GitHub shows nothing of a step's summary that is larger.
const maxSummary = 1 << 20

// SetOutput makes a value a step's output on GitHub.
func (c *Console) SetOutput(name, value string) error {
	if c.github == nil || c.job.Env.Get("GITHUB_OUTPUT") == "" {
		return nil
	}
	// The library's delimiter is fixed, so a value of several lines could end early and set other outputs.
	return recovered("set the output "+name, func() { c.github.SetOutput(name, oneLine(c.secrets.Redact(value))) })
}

// Summarize adds to the job's summary on GitHub. markdown is told how many bytes there is room for.
func (c *Console) Summarize(markdown func(limit int) string) error {
	path := c.job.Env.Get("GITHUB_STEP_SUMMARY")
	if c.github == nil || path == "" {
		return nil
	}
	room := maxSummary - len("\r\n")
	if earlier, err := os.Stat(path); err == nil { // a script may run the tool twice in one step
		room -= int(earlier.Size())
	}
	text := markdown(room)
	if text == "" {
		return nil
	}
	return recovered("write the job summary", func() { c.github.AddStepSummary(text) })
}

// recovered returns the panic with which go-githubactions meets a file that it cannot write.
func recovered(what string, write func()) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("cannot %s: %v", what, cause)
		}
	}()
	write()
	return nil
}
