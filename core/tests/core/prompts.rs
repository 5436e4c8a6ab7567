//! Tests of the prompt templates.

use forage_core::example::Aspect;
use forage_core::prompts::{PromptError, Prompts};
use forage_core::recipe::Recipe;

/// The prompts of a recipe that replaces the `search` template with `source`.
fn with_search_template(source: &str) -> Result<Prompts, PromptError> {
    let mut recipe = Recipe::default();
    recipe.prompts.search = Some("mine.jinja".into());
    Prompts::new(&recipe, |_| Ok(source.into()))
}

#[test]
fn text_in_a_prompt_is_not_template_code() {
    let prompts = Prompts::new(&Recipe::default(), |_| unreachable!("the recipe names no template file")).unwrap();
    let text = "{{ 6 * 7 }} {% if %} <b>&";
    assert!(prompts.question(text, &[], 1).unwrap().ends_with(text));
    assert!(prompts.judge("?", None, text, &Aspect::default()).unwrap().contains(text));
}

#[test]
fn a_replaced_template_is_used_and_checked() {
    let prompts = with_search_template("Q: {{ question }}").unwrap();
    assert_eq!(prompts.question("why", &[], 2).unwrap(), "Q: why");

    let endless_loop = "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
    let error = with_search_template(endless_loop).unwrap_err();
    assert!(error.to_string().contains("out of fuel"));

    // The rubric is not among the values that the policy's prompt can use.
    let error = with_search_template("{{ rubric }}").unwrap_err();
    assert!(error.to_string().starts_with("prompts.search: undefined value"));
}
