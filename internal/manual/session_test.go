//go:build unix

package manual_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/freshet-hub/freshet/internal/testkit"
	"github.com/freshet-hub/freshet/internal/testserver"
)

// session follows a page as a reader would, in a folder of its own.
//
// A block with title="NAME" is saved as that file. A console block has commands after
// "$ ", each followed by what it prints, in which "…" stands for anything. One that ends
// in "&" starts a hub, and "kill %N" stops the Nth. Each port is moved to a free one.
type session struct {
	t     *testing.T
	dir   string
	env   []string
	ports map[string]string
	jobs  []*testserver.Process
}

var (
	fence   = regexp.MustCompile("(?ms)^```(\\w+)(?: title=\"(.*?)\")?\n(.*?)^```$")
	address = regexp.MustCompile(`(127\.0\.0\.1|localhost):\d{4,5}`)
)

// follow runs a page. Files in its folder are copied, if that is an example's.
func follow(t *testing.T, page string, env ...string) {
	t.Helper()
	s := &session{t: t, dir: t.TempDir(), ports: map[string]string{}}
	s.env = append(append(os.Environ(), "PATH="+filepath.Dir(testserver.Freshet(t))+":"+os.Getenv("PATH"), "FRESHET_HUB="+s.move("127.0.0.1:7400")), env...)
	if strings.HasPrefix(page, "examples/") {
		files, _ := filepath.Glob(filepath.Join(testserver.Root(t), filepath.Dir(page), "*.*"))
		for _, file := range files {
			s.save(filepath.Base(file), read(t, filepath.Join(filepath.Dir(page), filepath.Base(file))))
		}
	}
	ran := 0
	for _, block := range fence.FindAllStringSubmatch(read(t, page), -1) {
		if block[2] != "" {
			s.save(block[2], block[3])
		} else if block[1] == "console" {
			for step := range strings.SplitSeq(strings.TrimPrefix(s.move(block[3]), "$ "), "\n$ ") {
				command, output, _ := strings.Cut(step, "\n")
				s.run(command, strings.TrimSpace(output))
				ran++
			}
		}
	}
	testkit.Equal(t, ran > 0, true)
}

func (s *session) move(text string) string {
	return address.ReplaceAllStringFunc(text, func(old string) string {
		_, port, _ := strings.Cut(old, ":")
		if s.ports[port] == "" {
			s.ports[port] = testserver.FreePort(s.t)
		}
		return "127.0.0.1:" + s.ports[port]
	})
}

func (s *session) save(name, text string) {
	testkit.Must(s.t, os.WriteFile(filepath.Join(s.dir, name), []byte(s.move(text)), 0o600))
}

func (s *session) command(text string) *exec.Cmd {
	cmd := testserver.Command("bash", "-c", text)
	cmd.Dir, cmd.Env = s.dir, s.env
	return cmd
}

func (s *session) run(command, want string) {
	s.t.Helper()
	command, _, _ = strings.Cut(command, "  # ")
	if serve, ok := strings.CutSuffix(strings.TrimSpace(command), "&"); ok {
		if !strings.Contains(serve, "--listen") {
			serve += s.move(" --listen 127.0.0.1:7400")
		}
		s.jobs = append(s.jobs, testserver.Serve(s.t, s.command("exec "+serve)).Process)
		return
	} else if job, ok := strings.CutPrefix(command, "kill %"); ok {
		s.jobs[job[0]-'1'].End(syscall.SIGTERM)
		return
	}
	pattern := regexp.MustCompile(`^(?s)` + strings.ReplaceAll(regexp.QuoteMeta(want), "…", ".*") + `$`)
	// What is printed may take a moment to come true, so a command that prints is repeated.
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(100 * time.Millisecond) {
		output, err := s.command(command).CombinedOutput()
		if want == "" && err == nil || want != "" && pattern.MatchString(strings.TrimSpace(string(output))) {
			return
		} else if want == "" || time.Now().After(deadline) {
			s.t.Fatalf("$ %s\n%s(%v)\nwant:\n%s", command, output, err, want)
		}
	}
}
