// Reads a JSON list of flowcharts on stdin and prints what Mermaid's own parser makes of each.
import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const parser = `${process.argv[2]}/node_modules/@mermaid-js/diagram-flowchart/dist/parser/index.js`;
const { parseFlowchart, detectFlowchart } = await import(pathToFileURL(parser));

function draw(source) {
  if (!detectFlowchart(source)) return { error: "not a flowchart" };
  const { model, diagnostics } = parseFlowchart(source);
  const error = diagnostics.find((found) => found.severity === "error");
  if (error) return { error: error.message };
  return {
    vertices: model.vertices.map((vertex) => vertex.id),
    edges: model.edges.map((edge) => [edge.start, edge.end, edge.type, edge.stroke]),
    subgraphs: model.subgraphs.map((subgraph) => [subgraph.id, subgraph.nodes]),
  };
}

process.stdout.write(JSON.stringify(JSON.parse(readFileSync(0, "utf8")).map(draw)));
