# A student with one decoder layer for Multi30k English to German. Its teacher is the model of
# multi30k-long.yaml, so run that first. docs/multi30k.md has the other commands.

source: multi30k/train.lc.norm.tok.en
target: multi30k/train.lc.norm.tok.de
valid-source: multi30k/val.lc.norm.tok.en
valid-target: multi30k/val.lc.norm.tok.de
valid-beam: 0  # The loss alone, which saves time.
out: student

teacher: long/model
distill: both
init-from: long/model
decoder-layers: 1
dropout: 0.1
precision: bf16

# 4,096 tokens an update.
max-tokens: 2048
batches-per-update: 2
optimizer: adamw
weight-decay: 0.1
lr: 0.002
lr-scheduler: cosine
warmup-updates: 100

max-epochs: 20
