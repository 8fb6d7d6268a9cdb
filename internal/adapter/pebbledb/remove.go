package pebbledb

// Remove deletes the folder of a storage that is closed. A Reset alone frees its
// space only in later compactions, which a closed storage never has.
func (v *Volume) Remove(name string) error {
	return v.disk.fs.RemoveAll(v.disk.fs.PathJoin(v.dir, name))
}
