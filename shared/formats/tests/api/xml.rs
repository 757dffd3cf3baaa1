//! XML files.

use meterpost_formats::JsonRecords;

use crate::support::{Case, as_json, file, show, wanted};

fn xml() -> Case {
    file("u.xml")
}

#[test]
fn attributes_and_children_are_both_fields() {
    let text = "<?xml version=\"1.0\"?>\r\n<!-- May -->\r\n<x:all xmlns:x=\"urn:x\">\r\n  <x:u account=\"A &amp; B\" gb=\"1\"/>\r\n  <x:u>\r\n    <x:Account> <![CDATA[<C>]]>&#252; </x:Account>\r\n    <gb unit=\"GB\">2</gb>\r\n  </x:u>\r\n  <x:u><account xsi:nil=\"true\"/></x:u>\r\n</x:all>\r\n";
    for case in [
        xml(),
        file("export"),
        xml().records("u"),
        xml().records("/x:all/x:u"),
    ] {
        case.places(text, &["4 A & B|1", "5 <C>ü|2", "9 (null)|(missing)"]);
    }
}

#[test]
fn an_element_becomes_one_object() {
    let text = r#"<all><u id="1"><id>2</id><c><n>x</n><n>y</n></c><gb unit="GB">5</gb></u></all>"#;
    let case = xml().fields(&["@id", "id", "c.n[1]", "gb", "gb[0]", "gb.unit"]);
    case.gives(text, &["1|2|y|5|5|GB"]);
    assert_eq!(
        case.each(text, as_json).unwrap(),
        [r##"{"@id":"1","id":"2","c":{"n":["x","y"]},"gb":{"#text":"5","unit":"GB"}}"##]
    );
}

#[test]
fn records_names_the_element() {
    let list = r#"<list><u account="A" gb="1"/><u account="B" gb="2"/></list>"#;
    let text = format!("<doc><head>May</head>{list}</doc>");
    xml().records("u").gives(&text, &["A|1", "B|2"]);
    xml().records("list/u").gives(&text, &["A|1", "B|2"]);
    xml().records("row").refuses(
        &text,
        "`input.records` names `row`, but the elements found are `head`, `list`, `u`",
    );
    xml().refuses(&text, "…both `head` and `list`; set `input.records`…");
    xml().refuses(
        format!("<doc>{list}</doc>"),
        "the records seem to be the elements `u`; set `input.records`…",
    );
    xml()
        .records("u")
        .gives("<?xml version=\"1.0\"?><all/>", &[]);
}

#[test]
fn the_declaration_names_the_encoding() {
    xml().gives(
        b"<?xml version='1.0' encoding='ISO-8859-1'?><a><u account='\xfc' gb='1'/></a>",
        &["ü|1"],
    );
    xml().gives(
        "<?xml version='1.0' encoding='utf-16'?><a><u account='ü' gb='1'/></a>",
        &["ü|1"],
    );
}

#[test]
fn a_declared_entity_is_never_expanded() {
    let prolog = "<!DOCTYPE a [<!ENTITY e \"A\">]>";
    xml().refuses(
        format!("{prolog}<a><u><account>&e;</account></u></a>"),
        "line 1: `&e;` is not one of XML's own entities",
    );
    xml().refuses(
        format!("{prolog}<a><u account='&e;'/></a>"),
        "line 1: the XML is damaged…",
    );
}

#[test]
fn damage_refuses_the_file() {
    for text in [
        "<?xml version=\"1.0\"?>\n",
        "<a><u gb='1'/>",
        "<a><u><gb>1</u></a>",
        "<a><u gb='1' gb='2'/></a>",
        "<a><u gb='1'/>u gb='2'/></a>",
        "<a><u gb='1'/></a>oops",
        "<a><u gb='1'/></a></a>",
    ] {
        for case in [xml(), xml().records("u")] {
            case.refuses(text, "…the XML is damaged or cut off: …");
        }
    }
}

#[test]
fn an_element_without_attributes_has_none_in_a_replay_either() {
    let fields = ["gb.unit", "tags.team"];
    let mut replay = JsonRecords::new(&wanted(&fields));
    let both =
        xml()
            .fields(&fields)
            .each("<a><u><gb>5</gb><tags>team=web</tags></u></a>", |record| {
                [
                    show(record, 2),
                    show(replay.parse(as_json(record).as_bytes(), 1), 2),
                ]
            });
    assert_eq!(
        both.unwrap(),
        [[
            "(missing)|(not JSON: team=web)",
            "(null)|(not JSON: team=web)"
        ]]
    );
}

/// A space in a start tag changes nothing, but takes the element through the parser.
#[test]
fn the_short_cut_for_plain_children_agrees_with_the_parser() {
    const PIECES: [&str; 14] = [
        "<a~>1</a>",
        "<b~> \"é\\\t> </b>",
        "<a~></a>",
        "<c.d~>x\ny</c.d>",
        "<a~>&amp;</a>",
        "<b~>x\r\ny</b>",
        "<e/>",
        "<n~>",
        "</n>",
        "<a~>1</b>",
        " \n",
        "\r\n",
        "text",
        "<!-- -->",
    ];
    let mut read = 0;
    for seed in 0..3000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let content =
            String::from_iter((0..random.u8(..7)).map(|_| PIECES[random.usize(..PIECES.len())]));
        let text = format!("<all><u>{content}</u>\n<u><a~>2</a></u></all>");
        let [quick, general] = ["", " "].map(|space| {
            let case = xml().records("u");
            case.each(text.replace('~', space), |record| {
                (record.line(), as_json(record))
            })
        });
        assert_eq!(quick, general, "{text}");
        read += usize::from(quick.is_ok());
    }
    assert!(read > 1000, "{read}");
}
