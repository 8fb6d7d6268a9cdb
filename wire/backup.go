package wire

import (
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/keyexpr"
)

// BackupFormat is the format of the backups that this Freshet writes and reads.
const BackupFormat = 1

// A backup is three files. The API sends them one after the other, in this order.
const (
	// BackupManifest is a Backup, as one line of JSON.
	BackupManifest = "manifest.json"
	// BackupData is the log, the catalog and the embedded storages.
	BackupData = "data.zst"
	// BackupChecksums is BackupSums of the other two, which sha256sum reads too.
	BackupChecksums = "SHA256SUMS"

	// BackupSumsBytes is the size of BackupChecksums.
	BackupSumsBytes = 2*(2*sha256.Size+len("  \n")) + len(BackupManifest) + len(BackupData)
	// BackupManifestBytes bounds the size of BackupManifest.
	BackupManifestBytes = 4 << 20
)

// BackupSums returns the checksums of a manifest, and of data with a SHA-256 sum.
func BackupSums(manifest, dataSum []byte) []byte {
	return fmt.Appendf(nil, "%x  %s\n%x  %s\n", sha256.Sum256(manifest), BackupManifest, dataSum, BackupData)
}

// Backup says what a backup holds.
type Backup struct {
	Format int       `json:"format"`
	Taken  time.Time `json:"taken"`
	// Position is the end of its log. It holds every commit up to there, and no other.
	Position change.Position `json:"position"`
	// Storages has all of the hub's, whether it holds them or not.
	Storages []BackupStorage `json:"storages"`
}

// BackupStorage is one storage of the hub that a backup was taken of.
type BackupStorage struct {
	Name   string       `json:"name"`
	Keys   keyexpr.Expr `json:"keys"`
	Volume string       `json:"volume"`
	// Included says that the backup holds the storage's keys.
	Included bool `json:"included"`
}
