//! The wire form of a group: the trajectories that were sampled for one example, with their scores.

use forage_core::trajectory::{Author, Draw, Group, NonPersonalized, Score, Trajectory, Transcript};
use forage_proto::v1;
use tonic::Status;

use crate::convert::{Wire, same_fields};

same_fields!(Group: example_id, domain, aspects, policy_version, history_cut, trace_parent;
    nested trajectories, non_personalized);
same_fields!(NonPersonalized: answer, reward);
same_fields!(Score: reward, parts, verdicts);

/// Converts the passage ids that each of an episode's searches returned.
pub fn rankings(retrieved: Vec<Vec<String>>) -> Vec<v1::Ranking> {
    retrieved.into_iter().map(|passage_ids| v1::Ranking { passage_ids }).collect()
}

/// On the wire, an empty `allowed` list means that every token was allowed.
impl Wire for Draw {
    type Message = v1::Draw;

    fn to_wire(self) -> v1::Draw {
        v1::Draw { token: self.token, logprob: self.logprob, allowed: self.allowed.unwrap_or_default() }
    }

    fn from_wire(v1::Draw { token, logprob, allowed }: v1::Draw) -> Result<Self, Status> {
        let is_allowed = allowed.is_empty() || allowed.contains(&token);
        if !logprob.is_finite() || !is_allowed {
            return Err(Status::invalid_argument("a draw needs a finite log-probability and an allowed token"));
        }
        let allowed = if allowed.is_empty() { None } else { Some(allowed) };
        Ok(Self { token, logprob, allowed })
    }
}

impl Wire for Trajectory {
    type Message = v1::Trajectory;

    fn to_wire(self) -> v1::Trajectory {
        let Self { transcript, queries, retrieved, answer, well_formed, score, metrics, texts } = self;
        let WireTranscript { prompt, spans } = WireTranscript::encode(&transcript);
        let retrieved = rankings(retrieved);
        let score = score.to_wire();
        v1::Trajectory { prompt, spans, queries, retrieved, answer, well_formed, score, metrics, texts }
    }

    fn from_wire(message: v1::Trajectory) -> Result<Self, Status> {
        let v1::Trajectory { prompt, spans, queries, retrieved, answer, well_formed, score, metrics, texts } = message;
        let has_bad_reward = score.as_ref().is_some_and(|score| !score.reward.is_finite());
        if prompt.is_empty() || has_bad_reward {
            return Err(Status::invalid_argument("a trajectory needs a prompt, and its reward must be finite"));
        }
        let transcript = WireTranscript { prompt, spans }.decode()?;
        let retrieved = retrieved.into_iter().map(|ranking| ranking.passage_ids).collect();
        let score = Wire::from_wire(score)?;
        Ok(Self { transcript, queries, retrieved, answer, well_formed, score, metrics, texts })
    }
}

/// The fields of a trajectory's message that hold its tokens.
struct WireTranscript {
    prompt: Vec<u32>,
    /// Each span is one turn: the tokens that the policy sampled, and then the environment's reply.
    spans: Vec<v1::Span>,
}

impl WireTranscript {
    fn encode(transcript: &Transcript) -> Self {
        let mut prompt = Vec::new();
        let mut spans = Vec::new();
        let mut draws = transcript.draws().map(|(_, draw)| draw.clone().to_wire());
        for (author, tokens) in transcript.spans() {
            match author {
                Author::Prompt => prompt = tokens.to_vec(),
                Author::Policy => {
                    let policy = draws.by_ref().take(tokens.len()).collect();
                    spans.push(v1::Span { policy, environment: Vec::new() });
                }
                Author::Environment => match spans.last_mut() {
                    Some(span) => span.environment = tokens.to_vec(),
                    None => spans.push(v1::Span { policy: Vec::new(), environment: tokens.to_vec() }),
                },
            }
        }
        Self { prompt, spans }
    }

    fn decode(self) -> Result<Transcript, Status> {
        let mut transcript = Transcript::new(&self.prompt);
        for span in self.spans {
            for draw in span.policy {
                transcript.push_policy(Draw::from_wire(draw)?);
            }
            transcript.push_environment(&span.environment);
        }
        Ok(transcript)
    }
}
