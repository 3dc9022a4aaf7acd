# A student with one decoder layer for Multi30k English to German. Its teacher is the model of
# multi30k-fast.yaml with `--precision fp32`, so run that first. docs/multi30k.md has the commands.

source: multi30k/train.lc.norm.tok.en
target: multi30k/train.lc.norm.tok.de
valid-source: multi30k/val.lc.norm.tok.en
valid-target: multi30k/val.lc.norm.tok.de
valid-beam: 0  # The loss alone, which saves time.
out: student

teacher: fast/model
distill: both
teacher-weight: 0.8
teacher-beam: 2
teacher-length-penalty: 1.5
splices: 14  # The 29,000 sources become 435,000.

init-from: fast/model
decoder-layers: 1
dropout: 0

# 4,096 tokens an update.
max-tokens: 2048
batches-per-update: 2
optimizer: adamw
weight-decay: 0.05
lr: 0.003
lr-scheduler: cosine
warmup-updates: 200

max-epochs: 4
