use forage_core::trajectory::{Author, Draw, Group, NonPersonalized, Score, Trajectory, Transcript};
use forage_proto::v1;
use tonic::Status;

use super::{Wire, same_fields};

same_fields!(Group: example_id, domain, aspects, policy_version, history_cut, trace_parent;
    nested trajectories, non_personalized);
same_fields!(NonPersonalized: answer, reward);
same_fields!(Score: reward, parts, verdicts);

pub fn rankings(retrieved: Vec<Vec<String>>) -> Vec<v1::Ranking> {
    retrieved.into_iter().map(|passage_ids| v1::Ranking { passage_ids }).collect()
}

impl Wire for Draw {
    type Message = v1::Draw;

    fn to_wire(self) -> v1::Draw {
        v1::Draw { token: self.token, logprob: self.logprob, allowed: self.allowed.unwrap_or_default() }
    }

    fn from_wire(v1::Draw { token, logprob, allowed }: v1::Draw) -> Result<Self, Status> {
        if !logprob.is_finite() || !(allowed.is_empty() || allowed.contains(&token)) {
            return Err(Status::invalid_argument("a draw needs a finite log-probability and an allowed token"));
        }
        Ok(Self { token, logprob, allowed: Some(allowed).filter(|allowed| !allowed.is_empty()) })
    }
}

impl Wire for Trajectory {
    type Message = v1::Trajectory;

    fn to_wire(self) -> v1::Trajectory {
        let Self { transcript, queries, retrieved, answer, well_formed, score, metrics, texts } = self;
        let retrieved = rankings(retrieved);
        let mut message = v1::Trajectory {
            queries,
            retrieved,
            answer,
            well_formed,
            metrics,
            texts,
            score: score.to_wire(),
            ..Default::default()
        };
        let mut draws = transcript.draws().map(|(_, draw)| draw.clone().to_wire());
        for (author, tokens) in transcript.spans() {
            match (author, message.spans.last_mut()) {
                (Author::Prompt, _) => message.prompt = tokens.to_vec(),
                (Author::Environment, Some(span)) => span.environment = tokens.to_vec(),
                (Author::Environment, None) => {
                    message.spans.push(v1::Span { policy: Vec::new(), environment: tokens.to_vec() })
                }
                (Author::Policy, _) => {
                    let policy = draws.by_ref().take(tokens.len()).collect();
                    message.spans.push(v1::Span { policy, environment: Vec::new() });
                }
            }
        }
        message
    }

    fn from_wire(message: v1::Trajectory) -> Result<Self, Status> {
        let v1::Trajectory { prompt, spans, queries, retrieved, answer, well_formed, score, metrics, texts } = message;
        if prompt.is_empty() || score.as_ref().is_some_and(|score| !score.reward.is_finite()) {
            return Err(Status::invalid_argument("a trajectory needs a prompt, and its reward must be finite"));
        }
        let mut transcript = Transcript::new(&prompt);
        for span in spans {
            Vec::from_wire(span.policy)?.into_iter().for_each(|draw| transcript.push_policy(draw));
            transcript.push_environment(&span.environment);
        }
        let retrieved = retrieved.into_iter().map(|ranking| ranking.passage_ids).collect();
        Ok(Self { transcript, queries, retrieved, answer, well_formed, metrics, texts, score: Wire::from_wire(score)? })
    }
}
