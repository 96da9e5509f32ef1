//! Files of labelled lines, and fitting a tiny BERT to them.

use anyhow::Result;
use rust_example::hub::Source;
use rust_example::labelled::Labelled;
use rust_example::models::{Weights, minilm::MiniLm, minilm::Settings};
use rust_example::trainable::bert::{Bert, Dropouts};
use tenlane::{Context, Module, assert_close};

use crate::{empty_folder, file_with, message, output, program, tiny};

#[test]
fn labelled_lines_are_read_or_refused_by_their_number() -> Result<()> {
    let clean = Labelled::parse("b\tone\na\t\"two\" or \"2\"\nb\tthree\na\tfour")?;
    assert_eq!(clean.labels, ["a", "b"]);
    assert!(clean.samples.iter().map(|sample| sample.label).eq([1, 0, 1, 0]));
    assert_eq!(
        Labelled::parse(
            " b \t one\t\n\n\t\t\n\"a\"\t\"\"\"two\"\" or \"\"2\"\"\"\nb\tthree\na\tfour\n"
        )?,
        clean
    );
    let (learnt, held_out) = clean.split(&[3, 2, 1, 0]);
    assert_eq!([learnt, held_out], [[1, 0], [3, 2]].map(|part| part.map(|i| &clean.samples[i])));
    for (text, cause) in [
        ("label\ttext\na\t1\na\t2\nb\t3\nb\t4", "only line 1 has the label \"label\""),
        ("a\t1\n\na,2", "line 3 is not a label, one tab and a text"),
        ("a\t1\t2", "line 1 is not"),
        ("a\t1\na\t", "line 2 is not"),
        ("a\t1\na\t2", "two different labels"),
        ("\n", "two different labels"),
    ] {
        assert!(message(Labelled::parse(text)).contains(cause), "{text:?}");
    }
    Ok(())
}

#[test]
fn the_trainable_bert_computes_what_the_prepared_one_does_but_for_dropout() -> Result<()> {
    let (ctx, settings) = (Context::new()?, Settings::new(2));
    let checkpoint = Source::new(tiny::bert().save("trainable")?)?.checkpoint(&ctx)?;
    let prepared = MiniLm::with_settings(&mut Weights::new(&ctx, &checkpoint)?, &settings)?;
    let tokens = ctx.value(ctx.tensor(&[2, 3], &[2i64, 9, 3, 2, 3, 0])?);
    let mask = tokens.not_equal(0)?;
    let expected = prepared.forward(&ctx, &tokens, Some(&mask))?;
    for (hidden, attention) in [(0.5, 0.0), (0.0, 0.5)] {
        let model = Bert::load(&ctx, &checkpoint, &settings, Dropouts { hidden, attention })?;
        assert!(
            (model.forward(&tokens, &mask)? - &expected)?.abs()?.max_all()?.item::<f32>()? > 0.01
        );
        model.eval();
        assert_close!(&model.forward(&tokens, &mask)?, &expected);
    }
    Ok(())
}

#[test]
fn finetune_learns_the_order_of_two_letters_and_saves_what_embed_reads() -> Result<()> {
    let line = |(label, pair), filler| format!("{label}\t{filler} {pair}\r\n");
    let lines = ('e'..='x').flat_map(|c| [("up", "a b"), ("\x1b[2J", "b a")].map(|p| line(p, c)));
    let file = file_with("labelled.tsv", "\u{feff}".to_owned() + &lines.collect::<String>());
    let (model, saved) = (tiny::bert().save("to-tune")?, empty_folder("tuned"));
    let new_lines = file_with("unlabelled.txt", "z b a\n\nz a b\n");
    let mut command = program();
    command.arg("finetune").arg(&file).arg("--model").arg(&model).arg("--save").arg(&saved);
    command.args(["--epochs", "60", "--learning-rate", "5e-3", "--predict"]).arg(&new_lines);
    let text = output(&mut command)?;
    assert!(text.starts_with("Learning 2 labels from 32 lines, with 8 held out."), "{text}");
    assert!(text.ends_with("\\u{1b}[2J\tz b a\nup\tz a b\naccuracy 100.0%\n"), "{text}");
    assert!(message(output(&mut command)).contains("is not empty"));

    let embed = |model| {
        output(program().args(["embed", "z a b"]).arg(&new_lines).arg("--model").arg(model))
    };
    let least_score = |text: String| text.lines().last().unwrap()[..6].trim().parse::<f64>();
    assert!(least_score(embed(&saved)?)? < least_score(embed(&model)?)? - 0.2);
    let head = Context::new()?.load_bundle(saved.join("head/model.safetensors"))?;
    assert_eq!(head.metadata("labels"), Some(r#"["\u001b[2J","up"]"#));
    Ok(())
}
