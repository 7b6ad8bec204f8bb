# GRPO on GSM8K for one node: four GPUs train while the other four sample.
out: runs/gsm8k-overlap
processes: 4
strategy: fsdp2
model: {path: Qwen/Qwen2.5-1.5B-Instruct}
data: {task: gsm8k, max_prompt_tokens: 512}
recipe: {name: grpo, aggregation: token-mean}
steps: 420
# Small batches with one update each, so that a token is at most four updates stale.
batch: {prompts: 64, group_size: 8, micro_tokens: 16384}
sampler: {name: vllm-server, lag: 4, max_tokens: 1024}
optimizer: {lr: 1e-6, weight_decay: 0.01}
eval: {every: 20, problems: 1319}
checkpoint_every: 60
trackers: [tensorboard]
