"""Writes k8s/files/dashboards with Grafana's Foundation SDK. With --check, it only says whether they are up to date."""

import json
import re
import sys
from pathlib import Path
from typing import NamedTuple

from grafana_foundation_sdk.builders import common, dashboard, prometheus, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models import common as common_models
from grafana_foundation_sdk.models import dashboard as models

FOLDER = Path(__file__).resolve().parent.parent / "k8s" / "files" / "dashboards"
SOURCE = models.DataSourceRef(type_val="prometheus", uid="${source}")


class Panel(NamedTuple):
    title: str
    unit: str
    description: str
    queries: dict[str, str]  # By legend.


def series(metric: str, *matchers: str) -> str:
    of_job = ['job_id=~"$job"'] if re.match("train_|job_|answers_", metric) else []
    return f"forage_{metric}{{{', '.join([*matchers, *of_job, 'namespace=~' + json.dumps('$namespace')])}}}"


def level(metric: str, by: str, *matchers: str, combine: str = "max") -> str:
    return f"{combine} by ({by}) ({series(metric, *matchers)})"


def rate(metric: str, by: str, *matchers: str) -> str:
    return f"sum by ({by}) (rate({series(metric, *matchers)}[$__rate_interval]))"


def quantiles(metric: str, by: str, *matchers: str) -> dict[str, str]:
    buckets = rate(f"{metric}_bucket", f"le, {by}", *matchers)
    return {f"{{{{{by}}}}} p{rank}": f"histogram_quantile({rank / 100}, {buckets})" for rank in (50, 99)}


def of_job(title: str, unit: str, metric: str, description: str) -> Panel:
    return Panel(title, unit, description, {"{{job_id}}": level(metric, "job_id")})


def busy(*matchers: str) -> Panel:
    working = rate("time_seconds_total", "role", 'state="busy"', *matchers)
    text = "The share of the time with work in progress, over a role's replicas. The busiest role is the bottleneck."
    return Panel(
        "Busy time", "percentunit", text, {"{{role}}": f"{working} / {rate('time_seconds_total', 'role', *matchers)}"}
    )


def engine(role: str) -> list[Panel]:
    own = f'role="{role}"'
    reused = rate("engine_tokens_total", "role", own, 'kind="reused"')
    seen = rate("engine_tokens_total", "role", own, 'kind=~"reused|computed"')
    return [
        Panel(
            f"Tokens a second: {role}",
            "short",
            "Computed, found in the KV cache instead, and drawn.",
            {"{{kind}}": rate("engine_tokens_total", "kind", own)},
        ),
        Panel(
            f"KV cache: {role}",
            "percentunit",
            "How full the fullest cache is, and how many tokens it saves.",
            {"used": level("engine_kv_used_ratio", "role", own), "reused": f"{reused} / {seen}"},
        ),
        Panel(
            f"Sequences: {role}",
            "short",
            "Those that wait need more KV cache, or more replicas.",
            {"{{state}}": level("engine_sequences", "state", own, combine="sum")},
        ),
    ]


TRAINING = [
    Panel(
        "Reward",
        "none",
        "The last step's mean, and the latest evaluation's.",
        {"{{job_id}}": level("train_reward", "job_id"), "{{job_id}} held out": level("job_held_out_reward", "job_id")},
    ),
    Panel(
        "Reward terms",
        "none",
        "Each term's mean, before weighting.",
        {"{{job_id}} {{part}}": level("train_reward_part", "job_id, part")},
    ),
    of_job(
        "Gain from personalization",
        "none",
        "train_personalization_gain",
        "Reward above that of the answer made without retrieval. Only for recipes with a baseline.",
    ),
    Panel(
        "Progress",
        "percentunit",
        "Steps made, of those planned.",
        {"{{job_id}}": f"{level('job_step', 'job_id')} / {level('job_last_step', 'job_id')}"},
    ),
    of_job("Searches per answer", "none", "train_searches", "A fall to 0 means that the policy has stopped searching."),
    of_job("Answer length", "short", "train_answer_tokens", "Tokens that the policy wrote in an episode."),
    of_job(
        "Valid format", "percentunit", "train_well_formed_ratio", "Episodes that answered with no slip in the tags."
    ),
    of_job(
        "Tied groups", "percentunit", "train_tied_groups_ratio", "GRPO groups of equal rewards, which teach nothing."
    ),
    of_job("KL to the reference", "none", "train_kl", "Per token. It should rise slowly."),
    of_job("Entropy", "none", "train_entropy", "Per token. Near 0, the policy has stopped exploring."),
    of_job("Clipped tokens", "percentunit", "train_clipped_ratio", "Always 0 with one optimizer step for each batch."),
    of_job("Gradient norm", "none", "train_gradient_norm", "Before clipping."),
    of_job("Value loss", "none", "train_value_loss", "PPO's critic."),
    of_job(
        "Sampler against learner",
        "none",
        "train_sampler_kl",
        "The mean KL from the sampler to the learner, over on-policy tokens. It should stay below 0.01.",
    ),
    of_job(
        "Largest log-probability gap",
        "none",
        "train_logprob_gap",
        "The largest gap between sampler and learner on one on-policy token. It is noisy in bf16.",
    ),
    Panel(
        "Skipped steps",
        "ops",
        "Optimizer steps whose gradient was not finite.",
        {"{{job_id}}": rate("train_skipped_steps_total", "job_id")},
    ),
]

CLUSTER = [
    busy(),
    of_job("Time on the current step", "s", "job_step_age_seconds", "Each tooth is a step or an evaluation."),
    Panel(
        "Tasks",
        "short",
        "Waiting tasks need more actors. With none open, the job waits for its learner.",
        {"{{job_id}} {{state}}": level("job_tasks", "job_id, state")},
    ),
    *engine("actor"),
    Panel(
        "Tokens a second: learner",
        "short",
        "All tokens after sharing prefixes, and those trained on.",
        {"{{kind}}": rate("learner_tokens_total", "kind")},
    ),
    Panel(
        "Weight sync time",
        "s",
        "For a learner to publish a version, and for an actor to load one.",
        quantiles("weight_sync_seconds", "role"),
    ),
    Panel(
        "Weight sync traffic",
        "Bps",
        "What learners publish for each actor, and what all actors download.",
        {"{{role}}": rate("weight_sync_bytes_total", "role")},
    ),
    of_job("Staleness", "short", "train_staleness_steps", "How many versions a step's oldest group was behind."),
    Panel("Jobs", "short", "By state.", {"{{state}}": level("jobs", "state")}),
    Panel(
        "Workers",
        "short",
        "Those that the leader hears from. There should be one leader.",
        {"{{worker}}": level("workers", "worker"), "leader": level("leader", "role", combine="sum")},
    ),
    Panel(
        "Expired leases",
        "ops",
        "Tasks taken back from actors that died or took too long.",
        {"leases": rate("expired_leases_total", "role")},
    ),
    Panel(
        "RPC errors",
        "reqps",
        "A standby coordinator answers Unavailable until its callers find the leader.",
        {"{{method}} {{code}}": rate("rpc_total", "method, code", 'code!="Ok"')},
    ),
    Panel("Memory", "bytes", "Resident, in each role's largest process.", {"{{role}}": level("memory_bytes", "role")}),
    Panel(
        "GPU use",
        "percent",
        "From NVIDIA's DCGM exporter, if it is installed.",
        {"{{Hostname}} {{gpu}}": "max by (Hostname, gpu) (DCGM_FI_DEV_GPU_UTIL)"},
    ),
    Panel(
        "GPU memory",
        "mbytes",
        "From NVIDIA's DCGM exporter, if it is installed.",
        {"{{Hostname}} {{gpu}}": "max by (Hostname, gpu) (DCGM_FI_DEV_FB_USED)"},
    ),
]

UNSCORED = rate("answers_total", "job_id", 'outcome="unscored"')
SERVICES = 'role=~"judge|retriever"'
JUDGE_AND_RETRIEVAL = [
    Panel(
        "Judge latency",
        "s",
        "For one group's answers, on every aspect.",
        quantiles("rpc_duration_seconds", "method", 'role="judge"'),
    ),
    Panel(
        "Retrieval latency",
        "s",
        "Search is one query. PutProfile indexes a profile.",
        quantiles("rpc_duration_seconds", "method", 'role="retriever"'),
    ),
    Panel(
        "Unscored answers",
        "percentunit",
        "Those that failed every try. They are left out of training.",
        {"{{job_id}}": f"{UNSCORED} / {rate('answers_total', 'job_id')}"},
    ),
    *engine("judge"),
    Panel(
        "Calls", "reqps", "By method and outcome.", {"{{method}} {{code}}": rate("rpc_total", "method, code", SERVICES)}
    ),
    Panel(
        "Answers", "ops", "Scored and unscored.", {"{{job_id}} {{outcome}}": rate("answers_total", "job_id, outcome")}
    ),
    busy(SERVICES),
]


def selector(name: str, query: str) -> dashboard.QueryVariable:
    variable = dashboard.QueryVariable(name).label(name.title()).datasource(SOURCE).query(query)
    variable = variable.refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED).multi(True).include_all(True)
    return variable.all_value(".*").current(models.VariableOption(text="All", value="$__all"))


def render(name: str, title: str, panels: list[Panel]) -> str:
    board = dashboard.Dashboard(f"Forage: {title}").uid(f"forage-{name}").tags(["forage"])
    board.refresh("30s").time("now-3h", "now").tooltip(models.DashboardCursorSync.CROSSHAIR)
    board.link(
        dashboard.DashboardLink("Forage")
        .type(models.DashboardLinkType.DASHBOARDS)
        .tags(["forage"])
        .include_vars(True)
        .keep_time(True)
    )
    board.with_variable(dashboard.DatasourceVariable("source").label("Data source").type("prometheus"))
    board.with_variable(selector("namespace", "label_values(forage_leader, namespace)"))
    board.with_variable(selector("job", 'label_values(forage_job_step{namespace=~"$namespace"}, job_id)'))
    legend = common.VizLegendOptions().show_legend(True).display_mode(common_models.LegendDisplayMode.LIST)
    for number, (heading, unit, description, queries) in enumerate(panels, 1):
        panel = timeseries.Panel().id(number).title(heading).description(description).unit(unit).datasource(SOURCE)
        for reference, (label, query) in zip("ABC", queries.items(), strict=False):
            panel.with_target(prometheus.Dataquery().ref_id(reference).expr(query).legend_format(label))
        board.with_panel(panel.legend(legend).line_width(2).fill_opacity(8).span(8).height(8))
    return JSONEncoder(sort_keys=True, indent=1).encode(board.build()) + "\n"


def main() -> None:
    register_default_plugins()
    boards = [
        ("training", "training", TRAINING),
        ("cluster", "cluster", CLUSTER),
        ("services", "judge and retrieval", JUDGE_AND_RETRIEVAL),
    ]
    for name, title, panels in boards:
        path, text = FOLDER / f"{name}.json", render(name, title, panels)
        if "--check" not in sys.argv:
            path.write_text(text)
        # Read back into the SDK's own types, which drop what the schema does not know.
        read = models.Dashboard.from_json(json.loads(path.read_text()))
        if path.read_text() != text or json.loads(JSONEncoder().encode(read)) != json.loads(text):
            sys.exit(f"{path} is out of date, or is not what Grafana's schema describes")


if __name__ == "__main__":
    main()
