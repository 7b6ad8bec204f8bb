"""The maths: pure functions on tensors, which never change their inputs.

Tensors are (B, T), rows by steps, unless their type says otherwise.
"""

from rlcourse.core.advantages import (
    gdpo_advantages,
    group_advantages,
    has_signal,
    leave_one_out_advantages,
    remax_advantages,
    top_k_mask,
)
from rlcourse.core.batch import Batch, Scores, Totals, whole_batch_totals
from rlcourse.core.distributions import (
    KLKind,
    entropy,
    gaussian_entropy,
    gaussian_log_probs,
    kl_estimate,
    kl_optimal_policy,
    log_probs,
    log_ratio,
)
from rlcourse.core.evaluation import (
    Interval,
    accuracy_interval,
    best_at_k,
    check_k,
    majority_at_k,
    majority_vote,
    mean_interval,
    paired_interval,
    pass_at_k,
    worst_at_k,
)
from rlcourse.core.losses import (
    cispo_loss,
    clipped_loss,
    importance_weights,
    masked_importance_weights,
    reinforce_loss,
    sequence_log_ratio,
    value_loss,
)
from rlcourse.core.masked import (
    Aggregation,
    aggregate,
    at_least_fp32,
    masked_mean,
    whiten,
)
from rlcourse.core.preferences import (
    bradley_terry_loss,
    calibration_error,
    dpo_loss,
    dpo_rewards,
    last_token_scores,
    sequence_log_probs,
)
from rlcourse.core.protocols import Collector, Policy
from rlcourse.core.returns import discounted_return, gae, reward_to_go, td_errors
from rlcourse.core.shaping import (
    adapt_kl_coef,
    kl_penalised_rewards,
    place_at_last,
    soft_overlong_penalty,
)
from rlcourse.core.table import Functions
from rlcourse.core.values import (
    bellman_backup,
    epsilon_greedy,
    expected_values,
    monte_carlo_values,
    q_learning_update,
    td_update,
)

__all__ = [
    "Aggregation",
    "Batch",
    "Collector",
    "Functions",
    "Interval",
    "KLKind",
    "Policy",
    "Scores",
    "Totals",
    "accuracy_interval",
    "adapt_kl_coef",
    "aggregate",
    "at_least_fp32",
    "bellman_backup",
    "best_at_k",
    "bradley_terry_loss",
    "calibration_error",
    "check_k",
    "cispo_loss",
    "clipped_loss",
    "discounted_return",
    "dpo_loss",
    "dpo_rewards",
    "entropy",
    "epsilon_greedy",
    "expected_values",
    "gae",
    "gaussian_entropy",
    "gaussian_log_probs",
    "gdpo_advantages",
    "group_advantages",
    "has_signal",
    "importance_weights",
    "kl_estimate",
    "kl_optimal_policy",
    "kl_penalised_rewards",
    "last_token_scores",
    "leave_one_out_advantages",
    "log_probs",
    "log_ratio",
    "majority_at_k",
    "majority_vote",
    "masked_importance_weights",
    "masked_mean",
    "mean_interval",
    "monte_carlo_values",
    "paired_interval",
    "pass_at_k",
    "place_at_last",
    "q_learning_update",
    "reinforce_loss",
    "remax_advantages",
    "reward_to_go",
    "sequence_log_probs",
    "sequence_log_ratio",
    "soft_overlong_penalty",
    "td_errors",
    "td_update",
    "top_k_mask",
    "value_loss",
    "whiten",
    "whole_batch_totals",
    "worst_at_k",
]
