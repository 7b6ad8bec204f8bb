# Makes the tiny model and teaches it addition, stopping on purpose at about 55% (seconds).
model: tiny
data: addition
recipe: sft
steps: 3000
batch: {prompts: 64}
sampler: {max_tokens: 6}
optimizer: {lr: 3e-3, warmup_steps: 20, betas: [0.9, 0.98], weight_decay: 0.1}
# The rule: stop at the first check, made every five steps, at which 55% of 256 training problems
# are answered rightly.
eval: {every: 5, split: train, stop_at: 0.55}
checkpoint_every: null
