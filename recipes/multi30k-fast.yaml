# A quick model for Multi30k English to German, with R-Drop and a moving average of the weights.
# scripts/get-multi30k fetches the text, and docs/multi30k.md has the other commands.

source: multi30k/train.lc.norm.tok.en
target: multi30k/train.lc.norm.tok.de
valid-source: multi30k/val.lc.norm.tok.en
valid-target: multi30k/val.lc.norm.tok.de
valid-beam: 0  # The loss alone, which saves time.
out: fast

arch: tiny
ffn-width: 384  # With 8,000 pieces, this makes 2.6 million parameters.
vocab-size: 8000
dropout: 0.2
rdrop-alpha: 4
precision: bf16

# 4,096 tokens an update.
max-tokens: 2048
batches-per-update: 2
optimizer: adamw
weight-decay: 0.1
lr: 0.005
lr-scheduler: inverse_sqrt
warmup-updates: 1000
ema-decay: 0.998

max-epochs: 42
