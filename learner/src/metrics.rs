//! What the learner tells Prometheus of each step.

use forage_core::advantage::of_step;
use forage_core::metrics::{Outcomes, Signal, mean};
use forage_core::recipe::{Algorithm, Recipe};
use forage_core::task::UpdateStats;
use forage_core::trajectory::Group;
use forage_service::metrics::{Counter, Gauge};

const TOKENS: Counter =
    Counter("learner_tokens", "Tokens in the learner's batches: all after sharing prefixes, and those trained on");
const SKIPPED: Counter =
    Counter("train_skipped_steps", "Optimizer steps left out because their gradient was not finite");
const PART: Gauge = Gauge("train_reward_part", "The last step's mean of each reward term, before weighting");

pub(crate) fn report(job: &str, recipe: &Recipe, version: u32, groups: &[Group], stats: &UpdateStats) {
    TOKENS.add(&[("kind", "computed")], stats.computed_tokens as f64);
    TOKENS.add(&[("kind", "trained")], stats.trained_tokens as f64);
    SKIPPED.add(&[("job_id", job)], stats.skipped_steps.into());
    if recipe.is_warm_start(version) {
        return;
    }
    let outcomes = Outcomes::of(groups);
    outcomes.parts.iter().for_each(|(part, value)| PART.set(&[("job_id", job), ("part", part)], *value));
    let tied = Signal::of(groups, &of_step(groups, &recipe.train, stats), &recipe.train).tied_groups as f64
        / groups.len() as f64;
    let tied = (recipe.train.algorithm == Algorithm::Grpo).then_some(tied);
    let gain = |group: &Group| {
        Some(
            mean(group.trajectories.iter().filter_map(|each| each.reward()))? - group.non_personalized.as_ref()?.reward,
        )
    };
    let staleness = groups.iter().map(|group| (version - 1).saturating_sub(group.policy_version)).max();
    let values = [
        ("train_reward", "The last step's mean reward", outcomes.reward_mean),
        (
            "train_personalization_gain",
            "Reward above that of the non-personalized answer",
            mean(groups.iter().filter_map(gain)),
        ),
        ("train_searches", "Searches per answer", outcomes.searches_mean),
        ("train_answer_tokens", "Tokens that the policy wrote per answer", outcomes.policy_tokens_mean),
        (
            "train_well_formed_ratio",
            "The share of episodes that answered with no slip in format",
            outcomes.well_formed_rate,
        ),
        ("train_tied_groups_ratio", "The share of GRPO's groups with equal rewards, which teach nothing", tied),
        ("train_kl", "KL to the reference, per token", Some(stats.kl)),
        ("train_entropy", "The policy's entropy, per token", Some(stats.entropy)),
        ("train_clipped_ratio", "The share of tokens whose ratio was clipped", Some(stats.clipped_share)),
        ("train_gradient_norm", "The gradient's norm before clipping", Some(stats.grad_norm)),
        ("train_value_loss", "The loss of PPO's critic", stats.value_loss),
        (
            "train_logprob_gap",
            "The largest gap between the sampler's and the learner's log-probability",
            Some(stats.logprob_gap_max),
        ),
        ("train_staleness_steps", "How many versions the step's oldest group was behind", staleness.map(f64::from)),
    ];
    for (name, help, value) in values {
        value.into_iter().for_each(|value| Gauge(name, help).set(&[("job_id", job)], value));
    }
}
