# GRPO teaches SmolLM2-135M to answer one-step sums, with no data set (minutes; one download).
model: HuggingFaceTB/SmolLM2-135M-Instruct
data: arithmetic
recipe: grpo
steps: 15
batch: {prompts: 8, group_size: 8}
sampler: {max_tokens: 16}
optimizer: {lr: 2e-5, warmup_steps: 2}
eval: {every: null, problems: 128}
checkpoint_every: 50
