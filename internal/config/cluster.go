package config

import (
	"fmt"
	"net"
	"strings"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/keyexpr"
)

// maxClusterName leaves room in a storage's name for its partition.
const maxClusterName = 36

func (c *checker) cluster() {
	if c.Log == "" || c.Log == Embedded {
		c.Log = ""
		const alone = "%s is for a cluster, which needs a setting like log: kafka://broker:9092/freshet"
		c.require(c.Partitions.Value == 0, "partitions", alone, "partitions")
		c.require(c.Spread == nil, "spread", alone, "spread")
		c.require(c.Peers == Peers{}, "peers", alone, "peers")
		return
	}
	c.require(strings.HasPrefix(c.Log, "kafka://"), "log", "log must be embedded, or a URL like kafka://broker:9092/freshet")
	c.require(c.Partitions.Value <= change.MaxPartitions, "partitions", "a cluster may have %d partitions", change.MaxPartitions)
	for _, space := range c.Spread {
		c.require(keyexpr.ValidateKey(space) == nil && !strings.Contains(space, "/"), "spread", `spread lists spaces, each the first chunk of its keys such as "clicks"; %q is not one`, space)
	}
	for _, address := range []string{c.Peers.Listen, c.Peers.Address} {
		_, _, err := net.SplitHostPort(address)
		c.require(address == "" || err == nil && !strings.Contains(address, " "), "peers", "under peers, listen and address are each a host and a port, such as 10.0.0.7:7401")
	}
	c.shared("log", DefaultStorage, c.DefaultVolume, "set default_volume to a shared database, or to none")
	for i, s := range c.Storages {
		at := fmt.Sprintf("storages[%d]", i)
		c.shared(at+".volume", s.Name, s.Volume, "put it on a shared database")
		c.require(len(s.Name) <= maxClusterName, at+".name", "in a cluster a storage's name has up to %d characters", maxClusterName)
	}
}

func (c *checker) shared(at, storage, volume, remedy string) {
	scheme, _, _ := strings.Cut(c.Volumes[volume], ":")
	c.require(volume != Embedded && volume != Memory && scheme != Embedded && scheme != "sqlite", at,
		"storage %q is on volume %q, which lives on one node: in a cluster the node that takes over a partition would not have its keys; %s", storage, volume, remedy)
}
