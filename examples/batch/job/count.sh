#!/bin/sh
# Counts the words of the text files in the working folder.
set -eu
mkdir -p results
cat ./*.txt | tr -cs '[:alpha:]' '\n' | tr '[:upper:]' '[:lower:]' | sort | uniq -c | sort -k1,1nr -k2 |
  awk '{ print $2 "," $1 }' >results/words.csv
echo "counted $(wc -l <results/words.csv) different words on $BERTH_NODE"
