//! A judge behind an OpenAI-compatible server, such as vLLM, SGLang or llama.cpp.

use std::sync::Arc;
use std::time::Duration;

use forage_core::prompts::Prompts;
use forage_core::{recipe, root_cause};
use futures::future::{join_all, try_join_all};
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::{Client, Response, StatusCode};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::reply::{error_message, parse_verdict};
use crate::{Case, Grades, JudgeError};

const TRIES: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Added for each reply that held no verdict, since the same temperature would give the same reply.
const WARMING: f64 = 0.3;
const REPLY_TOKENS: u32 = 64;
const LARGEST_REPLY: usize = 1 << 20;
/// Not `OPENAI_API_KEY`, which would then go to whatever server a recipe names.
const KEY_VARIABLE: &str = "FORAGE_JUDGE_API_KEY";

pub struct OpenAiJudge {
    client: Client,
    url: String,
    model: String,
    prompts: Arc<Prompts>,
    /// vLLM's own queue has no bound.
    turns: Semaphore,
}

enum Miss {
    NoVerdict(&'static str),
    /// It may pass, after the pause that the server asked for, if any.
    Busy(JudgeError, Option<Duration>),
    Final(JudgeError),
}

impl OpenAiJudge {
    /// `limit` is on each request.
    pub fn new(settings: &recipe::Judge, prompts: Arc<Prompts>, limit: Duration) -> Result<Self, JudgeError> {
        let client = Client::builder().redirect(reqwest::redirect::Policy::none()).timeout(limit).build();
        let base =
            settings.url.as_deref().unwrap_or_default().trim_end_matches('/').trim_end_matches("/chat/completions");
        let has_path = base.split_once("://").is_some_and(|(_, rest)| rest.contains('/'));
        Ok(Self {
            client: client.map_err(|error| JudgeError::Misconfigured(root_cause(&error)))?,
            url: format!("{base}{}/chat/completions", if has_path { "" } else { "/v1" }),
            model: settings.model.clone(),
            prompts,
            turns: Semaphore::new(settings.concurrency),
        })
    }

    /// Grades one made-up answer, so that a wrong address, key or model is found before any training.
    pub(crate) async fn check(&self) -> Result<(), JudgeError> {
        match self.ask("Reply with {\"match_score\": 0}.", 0.0).await {
            Err(Miss::Final(error) | Miss::Busy(error @ JudgeError::Unreachable(_), _)) => Err(error),
            _ => Ok(()),
        }
    }

    pub(crate) async fn grade(&self, case: Case) -> Result<Grades, JudgeError> {
        let verdict = async |response, aspect| {
            self.verdict(&self.prompts.judge_in_json(&case.question, case.narrative.as_deref(), response, aspect)?)
                .await
        };
        let grades = case
            .responses
            .iter()
            .map(|response| try_join_all(case.rubric.iter().map(|aspect| verdict(response, aspect))));
        let mut grades = join_all(grades).await;
        let fails_all =
            |grade: &Result<_, _>| matches!(grade, Err(JudgeError::Misconfigured(_) | JudgeError::Unreachable(_)));
        grades.iter().position(fails_all).map(|place| grades.swap_remove(place)).transpose().map(|_| grades)
    }

    async fn verdict(&self, prompt: &str) -> Result<f64, JudgeError> {
        let (mut tries, mut temperature) = (0, 0.0);
        loop {
            tries += 1;
            let (error, pause) = match self.ask(prompt, temperature).await {
                Ok(verdict) => return Ok(verdict),
                Err(Miss::Final(error)) => return Err(error),
                Err(Miss::Busy(error, asked)) => (error, asked.unwrap_or(FIRST_PAUSE * 4_u32.pow(tries - 1))),
                Err(Miss::NoVerdict(cause)) => {
                    temperature += WARMING;
                    (JudgeError::Server(cause.into()), Duration::ZERO)
                }
            };
            if tries == TRIES {
                return Err(error);
            }
            tokio::time::sleep(pause.min(LONGEST_PAUSE)).await;
        }
    }

    async fn ask(&self, prompt: &str, temperature: f64) -> Result<f64, Miss> {
        let schema = json!({
            "type": "object",
            "properties": {"match_score": {"type": "integer", "enum": [0, 1, 2]}},
            "required": ["match_score"],
            "additionalProperties": false,
        });
        let body = json!({
            "model": self.model,
            "messages": [{"role": "user", "content": prompt}],
            "temperature": temperature,
            "max_tokens": REPLY_TOKENS,
            "response_format": {"type": "json_schema", "json_schema": {"name": "verdict", "strict": true, "schema": schema}},
        });
        let mut request = self.client.post(&self.url).header(CONTENT_TYPE, "application/json").body(body.to_string());
        if let Ok(key) = std::env::var(KEY_VARIABLE) {
            request = request.bearer_auth(key.trim());
        }
        let _turn = self.turns.acquire().await;
        let response = request.send().await.map_err(|error| self.broke_off(&error))?;
        let asked_pause = response
            .headers()
            .get(RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.parse().ok())
            .map(Duration::from_secs);
        let (status, reply) = (response.status(), self.read(response).await?);
        let refusal = || format!("{} answered {status}: {}", self.url, error_message(&reply));
        match status {
            StatusCode::OK if reply["choices"][0]["finish_reason"] == "length" => {
                Err(Miss::NoVerdict("the judge's reply was cut off"))
            }
            StatusCode::OK => {
                let verdict = reply["choices"][0]["message"]["content"].as_str().and_then(parse_verdict);
                verdict.ok_or(Miss::NoVerdict("the judge's reply held no verdict"))
            }
            StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE | StatusCode::UNPROCESSABLE_ENTITY => {
                Err(Miss::Final(JudgeError::Refused(refusal())))
            }
            _ if status.is_server_error() || [408, 429].contains(&status.as_u16()) => {
                Err(Miss::Busy(JudgeError::Server(refusal()), asked_pause))
            }
            _ => Err(Miss::Final(JudgeError::Misconfigured(refusal()))),
        }
    }

    /// A body that is not JSON becomes a text.
    async fn read(&self, mut response: Response) -> Result<Value, Miss> {
        let mut body = Vec::new();
        while body.len() < LARGEST_REPLY
            && let Some(chunk) = response.chunk().await.map_err(|error| self.broke_off(&error))?
        {
            body.extend(chunk);
        }
        Ok(serde_json::from_slice(&body).unwrap_or_else(|_| String::from_utf8_lossy(&body).into()))
    }

    fn broke_off(&self, error: &reqwest::Error) -> Miss {
        let cause = format!("{}: {}", self.url, root_cause(error));
        Miss::Busy(if error.is_connect() { JudgeError::Unreachable(cause) } else { JudgeError::Server(cause) }, None)
    }
}
