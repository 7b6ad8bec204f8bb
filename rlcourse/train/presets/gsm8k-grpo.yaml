# GRPO on real GSM8K problems at a laptop's size: it shows the machinery, not a gain.
model: HuggingFaceTB/SmolLM2-135M-Instruct
data: {task: gsm8k}
recipe: grpo
reward: {functions: [correct, {function: format, weight: 0.1}]}
steps: 6
batch: {prompts: 2, group_size: 8}
sampler: {max_tokens: 192}
optimizer: {lr: 1e-5}
eval: {every: null, problems: 32}
