#!/bin/sh
# A daily pipeline over users with string ids: it adds the day's follows to the graph, and gives each
# user the mean features of the users whom they follow.
#
#   daily.sh 2025-03-01               # the first day
#   daily.sh 2025-03-02 2025-03-01    # each later day, and the one before it
#
# follows/DAY/ holds Parquet files with the columns `user` and `follows`. features/DAY.parquet has a
# `user` and that day's features, in any order. The result, latest.parquet, has the users' ids.
#
# Run again, it resumes an interrupted day, does nothing for a finished one, and redoes one whose
# files have changed.
set -eu
today=$1
yesterday=${2:-}

spmill import ${yesterday:+"graphs/$yesterday.spm"} "follows/$today/*.parquet" -o "graphs/$today.spm" \
  --row user --col follows --relabel --duplicates first --update

spmill matmul "graphs/$today.spm" "features/$today.parquet" --id user --reduce mean \
  -o latest.parquet --update
