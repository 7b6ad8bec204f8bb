# PPO balances a pole (seconds).
model: mlp
data: CartPole-v1
recipe: {name: ppo, gamma: 0.995, lam: 0.98, reward_scale: 0.1}
steps: 60
batch: {prompts: 16, group_size: 1, fragment: 64, epochs: 8}
optimizer: {lr: 3e-3, critic_lr: 1e-2, schedule: linear, eps: 1e-5, max_grad_norm: 0.5}
eval: {every: 5, problems: 20}
