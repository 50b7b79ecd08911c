// Checks an export, an entry's proof and a consistency proof with Go's transparency-log packages alone.
// Usage: crosscheck EXPORT PROOF OLD_CHECKPOINT NEW_CHECKPOINT HASH...
package main

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

func must[T any](value T, err error) T {
	demand(err == nil, err)
	return value
}

func demand(ok bool, why any) {
	if !ok {
		log.Fatal(why)
	}
}

// A key of c2sp.org/tlog-cosignature.
type witness struct {
	name string
	key  []byte
}

func (w witness) Name() string { return w.name }

func (w witness) KeyHash() uint32 {
	sum := sha256.Sum256(append([]byte(w.name+"\n\x04"), w.key...))
	return binary.BigEndian.Uint32(sum[:])
}

func (w witness) Verify(text, sig []byte) bool {
	message := fmt.Sprintf("cosignature/v1\ntime %d\n%s", binary.BigEndian.Uint64(sig), text)
	return ed25519.Verify(w.key, []byte(message), sig[8:])
}

type hashes []tlog.Hash

func (stored hashes) ReadHashes(indexes []int64) (found []tlog.Hash, _ error) {
	for _, index := range indexes {
		found = append(found, stored[index])
	}
	return found, nil
}

func parseHashes(texts []string) (parsed []tlog.Hash) {
	for _, text := range texts {
		parsed = append(parsed, must(tlog.ParseHash(text)))
	}
	return parsed
}

var keys []note.Verifier
var trees = map[string]hashes{}

// Opens a checkpoint that has at least so many signatures, and compares it with the entries of its log.
func open(text []byte, signatures int) tlog.Tree {
	opened := must(note.Open(text, note.VerifierList(keys...)))
	demand(len(opened.Sigs) >= signatures && len(opened.UnverifiedSigs) == 0, "a signature is missing or unknown")
	lines := strings.Split(opened.Text, "\n")
	tree := tlog.Tree{N: must(strconv.ParseInt(lines[1], 10, 64)), Hash: must(tlog.ParseHash(lines[2]))}
	demand(must(tlog.TreeHash(tree.N, trees[lines[0]])) == tree.Hash, "the root differs")
	return tree
}

func main() {
	read := func(parts ...string) []byte { return must(os.ReadFile(filepath.Join(parts...))) }
	folders := must(filepath.Glob(filepath.Join(os.Args[1], "[^_]*")))
	for _, folder := range folders {
		text := strings.TrimSpace(string(read(folder, "key")))
		key := must(note.NewVerifier(text))
		raw := must(base64.StdEncoding.DecodeString(strings.SplitN(text, "+", 3)[2]))
		keys = append(keys, key, witness{key.Name(), raw[1:]})
		lines := bytes.Split(bytes.TrimSuffix(read(folder, "events.jsonl"), []byte("\n")), []byte("\n"))
		var prev tlog.Hash
		for index, line := range lines {
			var entry struct{ Prev string }
			demand(json.Unmarshal(line, &entry) == nil && entry.Prev == hex.EncodeToString(prev[:]), "the chain breaks")
			prev = tlog.RecordHash(line)
			stored := trees[key.Name()]
			trees[key.Name()] = append(stored, must(tlog.StoredHashes(int64(index), line, stored))...)
		}
		demand(open(read(folder, "checkpoint"), 1).N == int64(len(lines)), "the size differs")
	}
	cosigned := regexp.MustCompile(`(?:.+\n){3}\n(?:— .+\n)+`).FindAll(read(os.Args[1], "_witnessed"), -1)
	for _, text := range cosigned {
		open(text, 2)
	}

	head, checkpoint, _ := strings.Cut(string(read(os.Args[2])), "\n\n")
	lines, tree := strings.Split(head, "\n"), open([]byte(checkpoint), 2)
	leaf := tlog.RecordHash(must(base64.StdEncoding.DecodeString(strings.TrimPrefix(lines[1], "extra "))))
	index := must(strconv.ParseInt(strings.TrimPrefix(lines[2], "index "), 10, 64))
	must(0, tlog.CheckRecord(parseHashes(lines[3:]), tree.N, tree.Hash, index, leaf))

	earlier, later := open(read(os.Args[3]), 1), open(read(os.Args[4]), 1)
	must(0, tlog.CheckTree(parseHashes(os.Args[5:]), later.N, later.Hash, earlier.N, earlier.Hash))
	fmt.Printf("%d logs, %d cosigned checkpoints\n", len(folders), len(cosigned))
}
