import java.io.InputStreamReader;
import java.io.PrintStream;
import java.util.Arrays;

import figtree.application.FigTreeNexusImporter;
import jebl.evolution.graphs.Node;
import jebl.evolution.trees.RootedTree;

/** Reads Nexus from standard input as FigTree does, and prints one line for each annotation. */
public class ReadWithFigTree {
    public static void main(String[] arguments) throws Exception {
        PrintStream out = new PrintStream(System.out, true, "UTF-8");
        FigTreeNexusImporter reader =
            new FigTreeNexusImporter(new InputStreamReader(System.in, "UTF-8"));
        RootedTree tree = (RootedTree) reader.importNextTree();
        for (Node node : tree.getNodes()) {
            String label = tree.isExternal(node) ? tree.getTaxon(node).getName() : "";
            for (String name : node.getAttributeNames()) {
                Object value = node.getAttribute(name);
                String text = value instanceof Object[]
                    ? Arrays.toString((Object[]) value) : value.toString();
                out.println(label + "\t" + name + "\t" + text);
            }
        }
    }
}
