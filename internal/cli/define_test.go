package cli

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/freshet-hub/freshet/internal/testing/hubtest"
	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/wire"
)

// loadTable loads a table into stream s, whose key is id, and returns what the command printed.
func loadTable(t *testing.T, h *hubtest.Hub, text string, command loadCommand) (string, error) {
	path := filepath.Join(t.TempDir(), "table.csv")
	testkit.Must(t, os.WriteFile(path, []byte(text), 0o600))
	var printed strings.Builder
	s := &session{ctx: t.Context(), hub: h.Client, address: h.URL, out: bufio.NewWriter(&printed), err: &printed}
	command.Args = []string{"s", path}
	command.Key = "id"
	err := command.Run(s)
	return printed.String(), err
}

func TestAFieldBecomesADoubleUnlessThatRoundsAStoredNumber(t *testing.T) {
	const long = "6.262922786733135e-05"
	for _, test := range []struct{ first, second, note, want string }{
		{"7", long, "from int64 to double", "0.00006262922786733135"},
		{"0.50", "0.00033333333333333332", "from google.type.Decimal to double", "0.0003333333333333333"},
		{"7", "inf", "from int64 to double", `"Infinity"`},
		{"7", "0.5", "from int64 to google.type.Decimal", "0.5"},
		{"9007199254740993", long, "cannot be a double without rounding", long},
		{"0.123456789012345678", long, "cannot be a double without rounding", long},
	} {
		t.Run(test.first+" then "+test.second, func(t *testing.T) {
			h := hubtest.Start(t, "")
			_, err := loadTable(t, h, "id,x\n1,"+test.first+"\n", loadCommand{})
			testkit.Must(t, err)
			printed, err := loadTable(t, h, "id,x\n2,"+test.second+"\n", loadCommand{})
			testkit.Must(t, err)
			if !strings.Contains(printed, test.note) {
				t.Errorf("the load printed %q, which lacks %q", printed, test.note)
			}
			testkit.Equal(t, h.Value("s/1"), `{"id":1,"x":`+test.first+"}")
			testkit.Equal(t, h.Value("s/2"), `{"id":2,"x":`+test.want+"}")
		})
	}
}

func TestADryRunChecksTheNamesOfSecretsAndSinks(t *testing.T) {
	h := hubtest.Start(t, `
secrets: {pepper: a-secret-of-sufficient-length-0123456789}
sinks: [{name: audit, keys: 's/*', url: 'target:audit'}]
`)
	for steps, want := range map[string]string{
		`[set: {x: 'hmac(x, "pepper")'}, to: '"audit"']`: "",
		`[set: {x: 'hmac(x, "peper")'}]`:                 "peper",
		`[to: '"audti"']`:                                `there is no sink "audti"`,
	} {
		command := loadCommand{DryRun: true}
		command.Transform = filepath.Join(t.TempDir(), "steps.yaml")
		testkit.Must(t, os.WriteFile(command.Transform, []byte(steps), 0o600))
		printed, err := loadTable(t, h, "id,x\n1,a\n", command)
		if (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(printed, err), want) {
			t.Errorf("%s: the dry run printed %q and ended with %v", steps, printed, err)
		}
	}
}

func TestFlagsThatNameARenamedFieldStillMatchTheStreamsSteps(t *testing.T) {
	h := hubtest.Start(t, "")
	var command loadCommand
	command.Where = []string{"qty > 0"}
	_, err := loadTable(t, h, "id,qty\n1,1\n", command)
	testkit.Must(t, err)
	_, err = h.EditField(t.Context(), "s", wire.FieldEdit{Field: "qty", RenameTo: "n"})
	testkit.Must(t, err)
	_, err = loadTable(t, h, "id,n\n2,2\n", command)
	testkit.Must(t, err)
	testkit.Equal(t, h.Value("s/2"), `{"id":2,"n":2}`)
}
