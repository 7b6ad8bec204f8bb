# GRPO takes the warmed-up tiny model from about 55% to over 90% on addition (about three minutes).
stages: {warmup: addition-sft}
model: stage:warmup
data: addition
recipe: grpo
steps: 1500
batch: {prompts: 64, group_size: 4}
sampler: {max_tokens: 6}
optimizer: {lr: 1e-3, warmup_steps: 10, schedule: linear}
eval: {every: 25, problems: 512}
checkpoint_every: 200
by_recipe:
  reinforce: {optimizer: {lr: 3e-4}}
  ppo: {optimizer: {lr: 5e-4, critic_lr: 1e-3}}
