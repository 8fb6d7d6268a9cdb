//go:build linux

package bench

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/freshet-hub/freshet/internal/testing/testkit"
	"github.com/freshet-hub/freshet/internal/testing/testserver"
)

// compileJava compiles a class of a peer, and returns the class path with which it runs. It first fetches the peer's
// libraries if they are missing. Java could run the source file itself, but its compiler would then count towards the
// peer's memory.
func compileJava(b *testing.B, peer, class string) (classPath string) {
	b.Helper()
	libraries, err := filepath.Abs(filepath.Join("peers", peer, "bin"))
	testkit.Must(b, err)
	if jars, _ := filepath.Glob(libraries + "/slf4j-simple-*"); len(jars) == 0 {
		execute(b, testserver.Command("mvn", "-q", "-B", "-f", filepath.Join("peers", peer, "pom.xml"),
			"dependency:copy-dependencies", "-DoutputDirectory="+libraries))
	}
	dir := b.TempDir()
	classPath = dir + ":" + libraries + "/*"
	source := filepath.Join("peers", peer, class+".java")
	execute(b, testserver.Command("javac", "-proc:none", "-cp", classPath, "-d", dir, source))
	return classPath
}

// runJava starts a class, and waits until it prints a word.
func runJava(b *testing.B, classPath, ready string, classAndArguments ...string) *testserver.Process {
	b.Helper()
	options := []string{"-Xmx1g", "-XX:+UseSerialGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", classPath}
	process, _ := testserver.Run(b, testserver.Command("java", append(options, classAndArguments...)...), "("+ready+")")
	return process
}

// awaitJava waits until a process's output matches a regular expression, and returns the groups of the match.
func awaitJava(b *testing.B, process *testserver.Process, pattern string) (groups []string) {
	b.Helper()
	expression := regexp.MustCompile(pattern)
	await(b, "the peer prints "+pattern, func() bool {
		output := string(process.Output())
		if strings.Contains(output, " ERROR ") {
			b.Fatalf("the peer failed:\n%s", output)
		}
		groups = expression.FindStringSubmatch(output)
		return groups != nil
	})
	return groups[1:]
}
