package report

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/fluxstrap/fluxstrap/internal/plan"
)

// Dotenv returns the outputs as GitLab's dotenv report takes them: unquoted,
// on one line each, and under 5 KB in all.
func Dotenv(r plan.Report) string {
	const maxValue = 1000
	var out strings.Builder
	for _, output := range Outputs(r) {
		value := strings.Join(strings.FieldsFunc(output.Value, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }), " ")
		// A later job would put its own variables, secret ones too, in place of $NAME.
		value = clip(strings.ReplaceAll(strings.ToValidUTF8(value, ""), "$", "$$"), maxValue)
		out.WriteString(output.Variable() + "=" + value + "\n")
	}
	return out.String()
}

// Counts returns the report that GitLab's merge request widget shows, which it knows from Terraform.
func Counts(r plan.Report) string {
	return fmt.Sprintf(`{"create":%d,"update":%d,"delete":%d}`+"\n",
		r.Changes.Count(plan.Create), r.Changes.Count(plan.Update), r.Changes.Count(plan.Delete))
}
