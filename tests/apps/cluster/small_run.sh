# shellcheck shell=bash
# Sourced by the scripts that test a launcher. It moves to a temporary folder that has a corpus.

# shellcheck disable=SC2034
train=("$PWD/build/bin/lockstep" train --source train.en --target train.de --devices cpu --replicas 1
  --max-tokens 64 --batches-per-update 3 --log-interval 100 --keep-last 1)

folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
python3 apps/demo/make_corpus.py "$folder" --pairs 2000 --held-out 5
cd "$folder" || exit

# require_the_bits_of_one_machine RUN MACHINES UPDATES
require_the_bits_of_one_machine() {
  local machines
  machines=$(grep replica_started "$1/metrics.jsonl" | grep -o '"machine":"[^"]*"' | sort -u | wc -l)
  ((machines == $2)) || die "$1 was trained on $machines machines, not on $2"
  [[ $(stat -c %a "$1/cluster.secret") == 600 ]] || die "others can read the secret"
  "${train[@]}" --max-updates "$3" --out alone 2>/dev/null
  cmp {"$1",alone}/model/model.safetensors
  [[ -z $(find /proc/[0-9]*/exe -lname '*/lockstep*' -execdir find cwd -lname "$folder" ';' 2>/dev/null) ]] ||
    die "processes were left behind"
  say "$2 machines have trained to the bits of one"
}
